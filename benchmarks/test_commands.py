"""`evaluate` and `predict` with SegFormer-B2, from files to files, against the loop that a transformers user writes.

Both sides load the same weights, show them the same pixels in the same dtype, and make masks at full size. The loop
keeps its arithmetic on the device, and takes one frame at a time. A GPU runs Cityscapes' sizes, and a CPU half of them.
"""

import json

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import interpolate

from benchmarks.timing import DEVICE, ON_GPU
from segfast.classes import CITYSCAPES, IGNORE
from segfast.models.config import ENCODERS, ModelConfig, default_head_width
from segfast.runtime import DTYPES, for_inference
from tests.support.builders import segfast, write

FRAMES, HEIGHT = (100, 1024) if ON_GPU else (4, 512)
CLASSES = len(CITYSCAPES)
PRECISIONS = [for_inference("auto").precision] if ON_GPU else ["fp32", "bf16"]
CASE = f"mit_b2, {FRAMES} frames of {2 * HEIGHT}×{HEIGHT}"


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    encoder, folder = ENCODERS["mit_b2"], tmp_path_factory.mktemp("weights")
    config = transformers.SegformerConfig(
        hidden_sizes=list(encoder.widths),
        depths=list(encoder.depths),
        decoder_hidden_size=default_head_width("segformer", encoder),
        id2label=dict(enumerate(CITYSCAPES.names)),
    )
    transformers.SegformerForSemanticSegmentation(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Regions under sensor noise, which makes PNGs about as large as Cityscapes' own."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("data")
    for index in range(FRAMES):
        label = random.integers(CLASSES, size=(8, 16), dtype=np.uint8).repeat(HEIGHT // 8, 0).repeat(HEIGHT // 8, 1)
        image = np.uint8(CITYSCAPES.colours)[label] // 2 + random.integers(4, size=(*label.shape, 3), dtype=np.uint8)
        label[-HEIGHT // 10 :] = IGNORE
        write(folder / "images" / f"{index}.png", image)
        write(folder / "labels" / f"{index}.png", label)
    return folder


def transformers_masks(weights, data, precision):
    """The weights are cast once, which is quicker than autocast."""
    dtype = DTYPES[precision]
    model = transformers.SegformerForSemanticSegmentation.from_pretrained(weights, dtype=dtype).to(DEVICE).eval()
    mean, std = (torch.tensor(values, device=DEVICE).view(3, 1, 1) for values in (ModelConfig.mean, ModelConfig.std))
    for path in sorted((data / "images").iterdir()):
        image = Image.open(path).convert("RGB")
        pixels = torch.from_numpy(np.array(image.reduce(2))).to(DEVICE).permute(2, 0, 1)[None]
        logits = model(((pixels - mean) / std).to(dtype)).logits
        yield path, image, interpolate(logits, (image.height, image.width), mode="bilinear")[0].max(0).indices


@torch.inference_mode()
def transformers_evaluate(weights, data, precision):
    counts = torch.zeros(256 * CLASSES, dtype=torch.int64, device=DEVICE)
    for path, _, mask in transformers_masks(weights, data, precision):
        label = torch.from_numpy(np.array(Image.open(data / "labels" / path.name))).to(DEVICE)
        counts += torch.bincount((label.long() * CLASSES + mask).flatten(), minlength=len(counts))
    counts = counts.view(256, CLASSES)[:CLASSES]
    return 100 * (counts.diag() / (counts.sum(0) + counts.sum(1) - counts.diag())).nanmean().item()


@torch.inference_mode()
def transformers_predict(weights, data, precision, out):
    for path, image, mask in transformers_masks(weights, data, precision):
        ids = Image.fromarray(mask.byte().cpu().numpy())
        ids.save(out / path.name, compress_level=1)
        ids.putpalette(np.uint8(CITYSCAPES.colours).tobytes())
        Image.blend(image, ids.convert("RGB"), 0.5).save(out / f"{path.stem}.jpg", quality=90)


@pytest.mark.parametrize("contender", ["segfast", "transformers"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_evaluate(measure, weights, data, precision, contender):
    contenders = {
        "segfast": lambda: segfast("evaluate", weights, data, json=True, short_side=HEIGHT // 2, precision=precision),
        "transformers": lambda: transformers_evaluate(weights, data, precision),
    }
    measure(f"evaluate, {CASE}, {precision}", contender, contenders[contender])


@pytest.mark.parametrize("contender", ["segfast", "transformers"])
@pytest.mark.parametrize("precision", PRECISIONS)
def test_predict(measure, tmp_path, weights, data, precision, contender):
    contenders = {
        "segfast": lambda: segfast("predict", weights, data, out=tmp_path, short_side=HEIGHT // 2, precision=precision),
        "transformers": lambda: transformers_predict(weights, data, precision, tmp_path),
    }
    measure(f"predict, {CASE}, {precision}", contender, contenders[contender])


def test_both_sides_do_the_same_work(capsys, weights, data):
    segfast("evaluate", weights, data, json=True, short_side=HEIGHT // 2, precision="fp32")
    ours = json.loads(capsys.readouterr().out)["miou"]
    assert ours == pytest.approx(transformers_evaluate(weights, data, "fp32"), rel=0.01)
