import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn.functional import interpolate

from segfast import Predictor
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.errors import SegfastError
from segfast.inference import threads, views
from segfast.inference.network import Network
from segfast.inference.views import Views
from segfast.runtime import Runtime, for_inference
from tests.support.builders import scene, tiny_model, write

CPU = Runtime(torch.device("cpu"))


def noise(*size):
    return np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)


@torch.no_grad()
def plain_logits(model, images, metres=None):
    depth = None if metres is None else model.inverse_depth(metres[:, None])
    return model.eval()(model.normalise(images.permute(0, 3, 1, 2)), depth)


@given(height=st.integers(1, 300), width=st.integers(1, 300), window=st.integers(32, 200), share=st.floats(0.1, 1))
def test_windows_are_of_one_size_and_cover_the_frame(height, width, window, share):
    covered = np.zeros((height, width), bool)
    windows = Views(window=window, stride=int(window * share)).windows(height, width)
    for rows, columns in windows:
        covered[rows, columns] = True
        assert rows.start % 4 == columns.start % 4 == 0 and rows.stop <= height and columns.stop <= width
    (shape,) = {covered[each].shape for each in windows}
    assert covered.all() and np.abs(shape - np.minimum((height, width), window)).max() < 4


def test_only_a_very_large_frame_gets_windows_unasked():
    assert len(Views().windows(2160, 3840)) == len(Views(window=8192).windows(8192, 8192)) == 1
    assert Views().windows(3000, 4000)[0] == (slice(0, 1024), slice(0, 1024))


def test_a_frame_past_the_limit_is_predicted_by_windows(monkeypatch):
    monkeypatch.setattr(views, "MAX_WHOLE_PIXELS", 1000)
    monkeypatch.setattr(views, "LARGE_FRAME_WINDOW", 32)
    image = noise(50, 70)
    np.testing.assert_array_equal(
        Predictor(tiny_model(), CPU)(image), Predictor(tiny_model(), CPU, Views(window=32))(image)
    )


@pytest.mark.parametrize("batch_size", [1, 4, 16])
@pytest.mark.parametrize("flip", [False, True])
@torch.no_grad()
def test_windows_and_flips_give_the_mean_of_their_logits(flip, batch_size):
    model, images, metres = tiny_model(fusion="key-swap"), torch.from_numpy(noise(2, 30, 70)), 9 * torch.rand(2, 30, 70)
    parts = torch.full((3, 2, 5, 8, 18), torch.nan)
    for part, left in zip(parts, (0, 24, 32), strict=True):
        crop = images[:, :, left : left + 38], metres[:, :, left : left + 38]
        logits = plain_logits(model, *crop)
        mirrored = plain_logits(model, *(planes.flip(2) for planes in crop)).flip(3)
        part[..., left // 4 : left // 4 + 10] = (logits + mirrored) / 2 if flip else logits
    network = Network(model, CPU, Views(window=40, stride=24, flip=flip, batch_size=batch_size))
    torch.testing.assert_close(network.logits({"image": images, "metres": metres}), parts.nanmean(0), atol=1e-4, rtol=0)


def test_the_mask_is_the_argmax_of_the_resized_logits_even_from_a_model_in_training():
    image = noise(37, 53)
    logits = interpolate(plain_logits(tiny_model(), torch.from_numpy(image)[None]), (37, 53), mode="bilinear")
    mask = Predictor(tiny_model().train(), CPU)(image)
    assert mask.dtype == np.uint8 and len(np.unique(mask)) > 1
    np.testing.assert_array_equal(mask, logits[0].argmax(0))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("window", [None, 32])
def test_batches_of_mixed_sizes_give_each_frame_its_own_mask(tmp_path, device, window):
    sizes = [(40, 48)] * 11 + [(48, 40), (40, 48), (20, 20), (20, 20)]
    images = [scene(index, size)[0] for index, size in enumerate(sizes)]
    for index, image in enumerate(images):
        write(tmp_path / f"{index:02}.png", image)
    batched = Predictor(tiny_model(), for_inference(device, "fp32"), Views(window=window, batch_size=2))
    found = list(batched.map(lambda *frame: frame, [open_dataset(tmp_path, Request("val"))]))
    alone = Predictor(tiny_model(), CPU, Views(window=window))
    assert [number for number, _, _ in found] == list(range(len(images)))
    for image, (_, pixels, mask) in zip(images, found, strict=True):
        np.testing.assert_array_equal(pixels.image, image)
        assert (mask != alone(image)).sum() <= 1  # a near tie may round the other way


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("config", [{}, {"head": "daformer"}, {"fused": False}, {"fusion": "key-swap"}], ids=str)
def test_half_precision_gives_nearly_the_same_mask(device, config):
    inputs = noise(64, 64), np.full((64, 64), 4.0) if "fusion" in config else None
    half = Predictor(tiny_model(**config), for_inference(device, "bf16" if device == "cpu" else "auto"))
    assert (half(*inputs) == Predictor(tiny_model(**config), CPU)(*inputs)).mean() > 0.97


def test_logits_that_are_not_finite_give_no_mask():
    model = tiny_model()
    model.head.classifier.bias.data[2] = torch.nan
    with pytest.raises(SegfastError, match="not finite"):
        Predictor(model, CPU)(noise(8, 8))


def test_a_file_a_pillow_image_and_an_array_give_one_mask(tmp_path, model):
    predictor, image, exif = Predictor.load(model), noise(40, 56), Image.Exif()
    exif[0x0112] = 6  # stored on its side
    Image.fromarray(np.rot90(image)).convert("RGBA").save(tmp_path / "a.png", exif=exif)
    reversed_view = image[..., ::-1].copy()[..., ::-1]
    for each in (tmp_path / "a.png", str(tmp_path / "a.png"), Image.open(tmp_path / "a.png"), reversed_view):
        np.testing.assert_array_equal(predictor(each), predictor(image))
        assert predictor.overlay(each, predictor(each)).size == (56, 40)


@pytest.mark.parametrize(
    ("fusion", "arguments", "message"),
    [
        ("none", [noise(8, 8) / 255], "uint8 RGB"),
        ("none", [noise(8, 8).transpose(2, 0, 1)], "uint8 RGB"),
        ("none", [Image.new("I;16", (8, 8))], "uint8 RGB"),
        ("none", [noise(8, 8), np.ones((8, 8))], "colour only"),
        ("cross", [noise(8, 8)], "Pass depth"),
        ("cross", [noise(8, 8), np.ones((8, 8), np.uint16)], "in metres"),
        ("cross", [noise(8, 8), np.full((8, 8), 4000.0)], "reads as about 4e.03 m"),
    ],
)
def test_what_is_no_image_or_no_depth_is_refused(fusion, arguments, message):
    with pytest.raises(SegfastError, match=message):
        Predictor(tiny_model(fusion=fusion), CPU)(*arguments)


@pytest.mark.parametrize("options", [{"window": -1}, {"batch_size": 0}, {"precision": "half"}], ids=str)
def test_python_callers_are_held_to_the_options_ranges(model, options):
    with pytest.raises(SegfastError, match="must be"):
        Predictor.load(model, **options)


@given(sizes=st.lists(st.integers(1, 2**26), max_size=80))
def test_threads_keep_the_order_and_run_only_so_far_ahead(sizes):
    taken = []
    items = (taken.append(index) or index for index in range(len(sizes)))
    for index, result in enumerate(threads.overlapped(lambda item: -item, items, sizes.__getitem__)):
        assert result == -index
        assert len(taken) - 1 - index <= threads.MAX_WAITING
        assert sum(sizes[index : len(taken) - 1]) <= threads.MAX_WAITING_PIXELS
    assert len(taken) == len(sizes)
