import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import segfast as library
from segfast import Predictor, SegfastError
from segfast.data import bands, images, ranges
from segfast.data.layouts import open_dataset
from segfast.data.request import Request
from segfast.data.survey import survey
from segfast.models.weights import storage
from segfast.reading import TOP_BYTE, Reading
from tests.support.builders import scene, segfast, small, tiny_model, trainer_for, write
from tests.support.media import grey_folder, grey_scene, write_tiff

STORED = Path(__file__).parents[1] / "stored"
ENCODINGS = {
    "10-bit": (lambda grey: 4 * grey, ".png"),
    "12-bit": (lambda grey: 16 * grey, ".tif"),
    "16-bit": (lambda grey: 257 * grey, ".pgm"),
    "thermal": (lambda grey: 29315 + 4 * grey, ".png"),
    "reflectance": (lambda grey: np.float32(grey / 255), ".tif"),
    "celsius": (lambda grey: np.float32(grey / 5 - 20), ".tif"),
}
TEN_BIT, THERMAL = ENCODINGS["10-bit"][0], ENCODINGS["thermal"][0]


def opened(root, **reading):
    return survey(open_dataset(root, Request("train", reading=Reading(**reading)))).dataset


def noise(*shape, dtype=np.uint8, seed=0):
    return np.random.default_rng(seed).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def model_with(**reading):
    return tiny_model(classes=3, reading=Reading(**reading))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_wide_values_read_and_score_like_the_8_bit_original(tmp_path, encoding):
    wide = grey_folder(tmp_path / "wide", *ENCODINGS[encoding])
    np.testing.assert_allclose(opened(wide).read(1).image[..., 1], grey_scene(1)[0].astype(int), atol=3)
    scores = [library.evaluate(model_with(), data).miou() for data in (wide, grey_folder(tmp_path / "plain"))]
    assert scores[0] == pytest.approx(scores[1], abs=0.5)


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm", ".jp2"])
def test_wide_colour_keeps_its_low_bits(tmp_path, suffix):
    image = noise(48, 64, 3)
    cv2.imwrite(
        tmp_path / f"a{suffix}",
        4 * image[..., ::-1].astype(np.uint16),
        [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000] * (suffix == ".jp2"),
    )
    np.testing.assert_array_equal(opened(tmp_path).read(0).image, image)


@given(bits=st.integers(8, 16), dtype=st.sampled_from([np.uint16, np.int32, np.float32, np.float64]))
def test_a_whole_bit_depth_gives_its_top_8_bits(bits, dtype):
    values = np.arange(2**bits).reshape(16, -1, 1)
    found = bands.to_rgb(values.astype(dtype), (0, 2**bits - 1), "")
    np.testing.assert_array_equal(found, (values >> bits - 8).repeat(3, 2))


@given(
    low=st.floats(-5000, 50_000),
    span=st.floats(1, 10_000),
    mark=st.sampled_from([*ranges.NO_READING, np.nan, np.inf, -3.4e38]),
    marked_rows=st.integers(0, 50),
)
def test_a_range_keeps_half_the_levels_whatever_marks_missing_pixels(low, span, mark, marked_rows):
    grey = noise(64, 64, 1)
    values = np.float32(low + span * (grey / 255))
    values[:marked_rows] = mark
    values[-1, -1] = 1e6 if marked_rows < 40 else values[-1, -1]  # a hot pixel
    found = ranges.Values.of([ranges.Sample.of(values, "a")])
    assert not list(found.faults(found.own_range, "a"))
    levels = bands.to_rgb(values, found.own_range, "a")[marked_rows:-1, :, 0].ravel()
    assert np.ptp(levels) >= 126 and np.corrcoef(levels, grey[marked_rows:-1].ravel())[0, 1] > 0.999


def test_one_range_serves_the_whole_dataset_and_8_bit_files_stay_as_they_are(tmp_path):
    grey = grey_scene(0)[0]
    for name, values in {"a": THERMAL(np.uint16(grey)), "b": THERMAL(np.uint16(grey // 4)), "c": grey}.items():
        write(tmp_path / f"{name}.png", values)
    dataset = opened(tmp_path)
    np.testing.assert_allclose(dataset.read(1).image[..., 0], grey.astype(int) // 4, atol=4)
    np.testing.assert_array_equal(dataset.read(2).image[..., 0], grey)


def test_images_that_one_range_cannot_serve_are_named(tmp_path, capsys):
    grey = np.uint16(grey_scene(0)[0])
    write(tmp_path / "a.png", 4 * grey), write(tmp_path / "b.png", 257 * grey)
    opened(tmp_path)
    assert "a.png only 4 of 256 levels" in capsys.readouterr().err
    write(tmp_path / "c.tif", np.float32(grey / 255))
    with pytest.raises(SegfastError, match=r"c\.tif holds floats and .* whole numbers"):
        opened(tmp_path)


def test_images_named_one_by_one_share_a_range(tmp_path):
    root, grey = tmp_path / "data", np.uint16(grey_scene(0)[0])
    files = [write(root / "a.png", THERMAL(grey)), write(root / "b.png", THERMAL(grey // 4))]
    storage.save(model_with(), model := tmp_path / "model.safetensors")
    segfast("predict", model, root, out=tmp_path / "together")
    segfast("predict", model, *files, out=tmp_path / "apart")
    assert len({(tmp_path / out / "overlays/b.jpg").read_bytes() for out in ("together", "apart")}) == 1


@pytest.mark.parametrize(
    ("source", "target", "low"), [(TEN_BIT, THERMAL, 29315), (THERMAL, None, 29315), (THERMAL, TEN_BIT, 0)]
)
def test_the_model_keeps_the_targets_range_or_else_the_sources(tmp_path, source, target, low):
    data = {"source": grey_folder(tmp_path / "s", source), "target": grey_folder(tmp_path / "t", target or np.uint8)}
    trainer = trainer_for(**small(**data, val=grey_folder(tmp_path / "v", target or source, frames=4)))
    reading = trainer.method.student.config.reading
    assert reading.value_range == pytest.approx((low, low + 1020), abs=3 * 4)  # three grey levels
    assert trainer.data.val.dataset.reading == reading
    for each in (*trainer.data.sources, *trainer.data.targets):
        np.testing.assert_allclose(each.dataset.read(0).image[..., 0], grey_scene(0)[0].astype(int), atol=3)


def test_a_run_resumes_with_the_range_that_it_measured(tmp_path, monkeypatch):
    options = small(source=grey_folder(tmp_path / "s", THERMAL), recipe="supervised", out=tmp_path / "run", steps=1)
    reading = library.fit(**options).model.config.reading
    monkeypatch.setattr(ranges.Values, "own_range", (29000.0, 31000.0))  # as a later release might measure it
    assert trainer_for(**options).data.sources[0].dataset.reading == reading != Reading()


def test_a_dataset_in_python_is_measured_too():
    items = [(THERMAL(np.uint16(grey)), label) for grey, label in map(grey_scene, range(3))]
    data = trainer_for(**small(source=items, recipe="supervised")).data
    np.testing.assert_allclose(data.sources[0].dataset.read(2).image[..., 0], grey_scene(2)[0].astype(int), atol=3)


def test_input_outside_the_models_range_is_refused_with_the_option_that_reads_it(tmp_path, capsys):
    storage.save(model_with(value_range=(0, 1023)), model := tmp_path / "model.safetensors")
    data = grey_folder(tmp_path / "data", THERMAL)
    for command in (["evaluate", model, data], ["predict", model, data, "--out", tmp_path / "out"]):
        with pytest.raises(SystemExit, match="mostly outside the range 0,1023") as refusal:
            segfast(*command)
    assert not (tmp_path / "out").exists()
    segfast("evaluate", model, data, str(refusal.value).split()[-1].rstrip("."), json=True)
    expected = library.evaluate(model, grey_folder(tmp_path / "plain")).miou()
    assert json.loads(capsys.readouterr().out)["miou"] == pytest.approx(expected, abs=0.5)


def test_a_predictor_reads_one_image_by_the_models_range_and_never_by_its_own(tmp_path):
    grey, predictor = grey_scene(0)[0], Predictor(model_with(value_range=(0, 1023)))
    wide = TEN_BIT(np.uint16(grey))
    for image in (wide, np.float32(wide), Image.fromarray(wide), write(tmp_path / "a.png", wide)):
        np.testing.assert_array_equal(predictor(image), predictor(grey))
    for refused, message in ((THERMAL(np.uint16(grey)), "mostly outside"), (grey / 255, "one flat grey")):
        with pytest.raises(SegfastError, match=f"{message}.*--value-range"):
            predictor(refused)
    with pytest.raises(SegfastError, match="value_range="):
        Predictor(model_with())(wide)


def test_stored_models_and_runs_keep_the_top_8_bits(tmp_path, capsys):
    predictor, wide = Predictor.load(STORED / "v2"), noise(40, 56, 3, dtype=np.uint16)
    path = write(tmp_path / "a/a.png", wide)
    np.testing.assert_array_equal(images.read_image(path, predictor.reading), wide >> 8)
    assert library.load(STORED / "v1/model.safetensors").config.reading == Reading(value_range=TOP_BYTE)
    segfast("predict", STORED / "v2", grey_folder(tmp_path / "ten", TEN_BIT), out=tmp_path / "out")
    assert "only 4 of 256 levels" in capsys.readouterr().err


@pytest.mark.parametrize("format", ["transformers", "daformer"])
def test_an_export_keeps_the_reading(tmp_path, capsys, format):
    model = model_with(value_range=(-20, 31.5), bands=(4, 1))
    library.export(model, tmp_path / "out", format)
    assert library.load(tmp_path / "out").config.reading == model.config.reading
    assert "take the bands 4, 1 and scale wider values from -20 for black" in capsys.readouterr().err


def write_pages(path, planes):
    first, *others = map(Image.fromarray, planes)
    first.save(path, save_all=True, append_images=others)


MANY_BANDS = {  # each writes (H, W, 6) uint8
    "fourth band": lambda folder, six: write(folder / "a.png", six[..., :4]),
    "6 bands": lambda folder, six: write_tiff(folder / "a.tif", six, compression="lzw"),
    "has 6 bands": lambda folder, six: write_tiff(folder / "a.tif", six, planarconfig="separate", photometric="rgb"),
    "tif has 6 bands": lambda folder, six: tifffile.imwrite(folder / "a.tif", six),
    "tif has several pages": lambda folder, six: tifffile.imwrite(folder / "a.tif", np.moveaxis(six, 2, 0)),
    "several pages": lambda folder, six: write_pages(folder / "a.tif", np.moveaxis(six, 2, 0)),
    "has several pages": lambda folder, six: write_pages(folder / "a.gif", np.split(six, 2, 2)),
}


@pytest.mark.parametrize("cause", MANY_BANDS)
def test_further_bands_are_a_fault_until_some_are_chosen(tmp_path, capsys, cause):
    six = noise(12, 16, 6)  # few enough colours for a GIF
    (root := tmp_path / "data").mkdir()
    MANY_BANDS[cause](root, six)
    with pytest.raises(SystemExit, match="1 fault"):
        segfast("check", root, out=tmp_path / "sheet.png")
    assert cause in (report := capsys.readouterr().out) and "--bands" in report
    segfast("check", root, out=tmp_path / "sheet.png", bands="4,1,2")
    np.testing.assert_array_equal(opened(root, bands="4,1,2").read(0).image, six[..., [3, 0, 1]])
    with pytest.raises(SegfastError, match="no band 7"):
        opened(root, bands=7)


@given(counts=st.lists(st.integers(1, 5), min_size=1, max_size=4), data=st.data())
def test_bands_are_numbered_through_the_pages(counts, data):
    stack = noise(3, 4, sum(counts))
    numbers = data.draw(st.lists(st.integers(1, sum(counts)), min_size=1, max_size=3))
    chosen = bands.chosen_bands(iter(np.split(stack, np.cumsum(counts)[:-1], 2)), tuple(numbers), "")
    expected = [number - 1 for number in (numbers + 2 * numbers[-1:])[:3]]
    np.testing.assert_array_equal(bands.to_rgb(chosen, None, ""), stack[..., expected])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_transparency_passes_and_is_judged_over_the_dataset(tmp_path, dtype):
    top = np.iinfo(dtype).max
    for index in range(12):
        bgra = noise(32, 32, 4, dtype=dtype, seed=index)
        bgra[8 * (index == 0) :, :, 3] = top  # the first has a soft quarter
        bgra[20:, :, 3] = 0
        cv2.imwrite(tmp_path / f"{index:02}.png", bgra)
    np.testing.assert_array_equal(opened(tmp_path).read(11).image, bgra[..., 2::-1] // ((top + 1) // 256))


def test_previews_are_no_pages(tmp_path):
    image = scene(0)[0]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(image)
        file.write(image[::2, ::2], subfiletype=1)
    Image.fromarray(image).save(tmp_path / "b.jpg", "MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    np.testing.assert_array_equal(opened(tmp_path).read(0).image, image)


def test_a_model_keeps_its_bands_through_adapting_and_predicting(tmp_path):
    for index in range(2):
        image, label, _ = scene(index)
        write_tiff(tmp_path / f"data/images/{index}.tif", six := np.dstack([noise(48, 64, 3), image]))
        write(tmp_path / f"data/labels/{index}.png", label)
    model = library.fit(**small(source=tmp_path / "data", recipe="supervised", bands="4,5,6", steps=1)).model
    adapting = trainer_for(**small(recipe="misfit-adapt", init=model, target=tmp_path / "data"))
    assert adapting.method.student.config.reading == Reading(bands=(4, 5, 6))
    as_rgb = Predictor(model, bands=(1, 2, 3))
    np.testing.assert_array_equal(Predictor(model)(six), as_rgb(image))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_decoder_turns_an_image_as_pillow_does(tmp_path, orientation):
    stored, exif = noise(5, 7, 3), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(stored).save(tmp_path / "a.png", exif=exif)
    write_tiff(tmp_path / "a.tif", stored, extratags=[(0x0112, "H", 1, orientation)])
    expected = ImageOps.exif_transpose(Image.open(tmp_path / "a.png"))
    np.testing.assert_array_equal(images.read_image(tmp_path / "a.tif"), expected)


@given(compression=st.sampled_from([None, "lzw", "zlib"]), place=st.integers(0, 400), spoil=st.binary(max_size=4))
def test_a_damaged_tiff_is_read_or_refused_by_name(tmp_path, compression, place, spoil):
    content = (path := write_tiff(tmp_path / "a.tif", noise(8, 8, 6), compression=compression)).read_bytes()
    path.write_bytes(content[:place] + (spoil + content[place + len(spoil) :] if spoil else b""))
    try:
        outcome = images.read_image(path, Reading(bands=(1, 2), value_range=(0, 255))).dtype.name
    except SegfastError as error:
        outcome = str(error).split()[0]
    assert outcome in ("uint8", str(path))


@pytest.mark.parametrize(
    "option", [{"bands": "0"}, {"bands": "1,2,3,4"}, {"bands": "red"}, {"value_range": "5,5"}, {"value_range": "0,inf"}]
)
def test_a_wrong_reading_is_refused(option):
    with pytest.raises(SegfastError, match=r"must be .* such as"):
        Reading(**option)


def test_a_second_start_opens_no_image_until_one_changes(tmp_path, monkeypatch):
    root, request = grey_folder(tmp_path / "data", THERMAL), Request("train", cache=tmp_path / "cache")
    dataset = open_dataset(root, request)
    first = survey(dataset, keep_pixels=True).dataset
    with monkeypatch.context() as patched:
        patched.setattr(Image, "open", None)
        assert survey(dataset, keep_pixels=True).dataset == first
    grey_folder(root, TEN_BIT)
    assert survey(dataset).dataset.reading.value_range == (0, 1023)
