import json
import os
from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast.classes import CITYSCAPES
from segfast.exporting.formats import export
from segfast.exporting.onnx import runner
from segfast.reading import Reading
from tests.support.checkpoints import model_on, small_model
from tests.support.processes import ROOT

pytestmark = pytest.mark.long
onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

SHALLOW = {"depths": (1, 1, 1, 1)}
RGBD = {"mean": (1.0, 90.0, 200.0), "std": (30.0, 60.0, 90.0), "short_side": 300}
RGBD["reading"] = Reading(bands=(4, 1), value_range=(-20, 31.5))
MODELS = {  # tracing takes seconds a block, so each stands for several things
    "segformer-key-swap": lambda: small_model(names=CITYSCAPES, encoder=SHALLOW, fusion="key-swap", **RGBD),
    "daformer": lambda: small_model("daformer", encoder=SHALLOW | {"norm_eps": 0.1, "conv_norm_eps": 0.5}),
    "vit-cross": lambda: model_on("vit", fusion="cross", scale=1.75),
    "timm-mmseg": lambda: model_on("timm/test_resnet", "mmseg", scale=1.5),
}


@pytest.fixture(scope="module")
def export_of(tmp_path_factory):
    @cache
    def exported(name):
        model, path = MODELS[name](), tmp_path_factory.mktemp("onnx") / "model.onnx"
        export(model, path)
        return model, path, onnxruntime.InferenceSession(path)

    return exported


@pytest.fixture(params=MODELS)
def exported(request, export_of):
    return export_of(request.param)


@given(batch=st.integers(1, 3), height=st.integers(1, 100), width=st.integers(1, 100))
def test_any_batch_and_size_gives_pytorchs_logits(exported, batch, height, width):
    model, _, session = exported
    inputs = {"images": torch.randn(batch, 3, height, width)}
    if model.config.takes_depth:
        inputs["depth"] = torch.rand(batch, 1, height, width)
    (logits,) = session.run(["logits"], {name: value.numpy() for name, value in inputs.items()})
    with torch.no_grad():
        torch.testing.assert_close(torch.from_numpy(logits), model(**inputs), atol=1e-4, rtol=0)


def test_standard_operators_only(exported):
    proto = onnx.load(exported[1])
    onnx.checker.check_model(proto, full_check=True)
    assert {node.domain for node in proto.graph.node} == {""} and not proto.functions
    assert [(opset.domain, opset.version) for opset in proto.opset_import] == [("", 17)]


def test_the_graph_names_its_free_dimensions_and_no_path(exported):
    model, path, session = exported
    assert session.get_inputs()[0].shape == ["batch", 3, "height", "width"]
    assert session.get_outputs()[0].shape == ["batch", len(model.config.classes), "logits_height", "logits_width"]
    assert os.fsencode(ROOT) not in path.read_bytes() and b".py" not in path.read_bytes()


def test_the_segformer_head_never_builds_its_stack(export_of):
    nodes = onnx.load(export_of("segformer-key-swap")[1]).graph.node
    resized = {node.output[0] for node in nodes if node.op_type == "Resize"}
    assert {node.op_type for node in nodes if resized & set(node.input)} == {"Add"}


def test_classes_and_preprocessing_are_in_the_metadata(export_of):
    metadata = export_of("segformer-key-swap")[2].get_modelmeta().custom_metadata_map
    assert {name: json.loads(text) for name, text in metadata.items()} == {
        "classes": list(CITYSCAPES.names),
        "colours": list(map(list, CITYSCAPES.colours)),
        "mean": [1, 90, 200],
        "std": [30, 60, 90],
        "short_side": 300,
        "near": 2.0,
        "bands": [4, 1],
        "value_range": [-20, 31.5],
    }


def test_the_check_turns_onnxruntimes_telemetry_off(export_of, monkeypatch):
    path = export_of("segformer-key-swap")[1]
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    runner(path)
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
