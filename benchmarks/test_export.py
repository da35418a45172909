"""ONNX export, and the exported graph on onnxruntime's CPU provider, against torch.onnx on transformers' SegFormer."""

import os
from functools import partial
from itertools import count

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import pytest
import torch
import transformers

from segfast.classes import CITYSCAPES
from segfast.exporting.formats import export
from segfast.models.config import ENCODERS, ModelConfig, default_head_width
from segfast.models.segmenter import Segmenter

CONTENDERS = ("segfast", "torch.onnx on transformers")


def exporter(contender, size, folder):
    """The model, and a function that writes it to a path."""
    encoder = ENCODERS[size]
    model = Segmenter(ModelConfig(encoder, "segformer", default_head_width("segformer", encoder), CITYSCAPES)).eval()
    if contender == "segfast":
        return model, partial(export, model, "onnx")
    export(model, "transformers", folder / "theirs")
    theirs = transformers.SegformerForSemanticSegmentation.from_pretrained(folder / "theirs")
    shapes = [dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)]
    example = (torch.randn(2, 3, 128, 160),)
    return model, partial(torch.onnx.export, theirs, example, input_names=["images"], dynamic_shapes=shapes)


@pytest.mark.parametrize("contender", CONTENDERS)
def test_exporting(measure, tmp_path, contender):
    _, write = exporter(contender, "mit_b0", tmp_path)
    paths = (tmp_path / f"{index}.onnx" for index in count())
    measure("export to ONNX, mit_b0", contender, lambda: write(next(paths)))


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("size", ["mit_b0", "mit_b2"])
def test_running(measure, tmp_path, size, contender):
    model, write = exporter(contender, size, tmp_path)
    write(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    images = torch.randn(1, 3, 512, 512)
    run = partial(session.run, None, {"images": images.numpy()})
    with torch.no_grad():
        torch.testing.assert_close(torch.from_numpy(run()[0]), model(images), atol=1e-4, rtol=0)
    measure(f"onnxruntime, {size}, 512×512", contender, run)
