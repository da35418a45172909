"""`segfast export`, and the exported graph on onnxruntime's CPU provider against torch.onnx on transformers' model."""

from dataclasses import replace
from functools import partial

import onnxruntime
import pytest
import torch

import segfast
from benchmarks import peers
from benchmarks.operands import assert_near
from benchmarks.results import OURS
from benchmarks.sizes import TINY, Job, unless_rehearsing
from benchmarks.timing import Entrant, seconds_of
from segfast.commands.export import FORMATS
from tests.support import builders

JOB = unless_rehearsing(Job("mit_b0", 1), TINY)


@pytest.mark.wide
@pytest.mark.parametrize("encoder", unless_rehearsing(["mit_b0", "mit_b2", "mit_b5"], ["mit_b0"]))
@pytest.mark.parametrize("format", FORMATS)
def test_exporting(measure, tmp_path, format, encoder):
    """It includes loading the model, and checking the logits of what was written."""
    weights = peers.weights(replace(JOB, encoder=encoder))
    run = partial(builders.segfast, "export", weights, format=format, out=tmp_path / "exported")
    measure("export", f"{format}, {encoder}", OURS, run, once=True)


@pytest.mark.slow
def test_running(race, tmp_path):
    weights, images = peers.weights(JOB), torch.randn(1, 3, JOB.height, JOB.width)
    with torch.no_grad():
        expected = segfast.load(weights)(images)

    def enter(contender):
        path = tmp_path / f"{contender}.onnx"
        if contender == OURS:
            export = partial(builders.segfast, "export", weights, format="onnx", out=path)
        else:
            example, shapes = (torch.randn(2, 3, 128, 160),), [dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)]
            export = partial(torch.onnx.export, peers.model("transformers", JOB), example, path, dynamic_shapes=shapes)
        export_seconds, options = seconds_of(export), onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        run = partial(session.run, None, {"images": images.numpy()})
        assert_near([torch.from_numpy(run()[0])], [expected], 1e-3)
        return Entrant(run, figures={"export_seconds": export_seconds})

    race("onnxruntime", JOB, [OURS, "torch.onnx"], enter)
