import json
import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from segfast.classes import CITYSCAPES
from segfast.exporting.formats import export
from tests.support.checkpoints import small_model

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

MODELS = [
    {"head": "segformer"},
    {"head": "daformer"},
    {"head": "mmseg", "encoder": {"norm_eps": 0.1, "conv_norm_eps": 0.5}},  # large enough to tell apart
    {"head": "segformer", "fusion": "key-swap", "mean": (1.0, 90.0, 200.0), "std": (30.0, 60.0, 90.0)},
    {"head": "daformer", "fusion": "cross"},
]


@pytest.fixture(scope="module", params=MODELS, ids=lambda config: f"{config['head']}-{config.get('fusion', 'rgb')}")
def exported(request, tmp_path_factory):
    model, path = small_model(**request.param), tmp_path_factory.mktemp("onnx") / "model.onnx"
    export(model, "onnx", path)
    return model, path, onnxruntime.InferenceSession(path)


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


def test_the_segformer_head_never_builds_its_stack(tmp_path):
    export(small_model(), "onnx", tmp_path / "model.onnx")
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    resized = {node.output[0] for node in nodes if node.op_type == "Resize"}
    assert {node.op_type for node in nodes if resized & set(node.input)} == {"Add"}


def test_classes_and_preprocessing_are_in_the_metadata(tmp_path):
    export(small_model(names=CITYSCAPES, fusion="cross", short_side=300), "onnx", tmp_path / "model.onnx")
    metadata = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_modelmeta().custom_metadata_map
    assert {name: json.loads(text) for name, text in metadata.items()} == {
        "classes": list(CITYSCAPES.names),
        "colours": list(map(list, CITYSCAPES.colours)),
        "mean": [123.675, 116.28, 103.53],
        "std": [58.395, 57.12, 57.375],
        "short_side": 300,
        "near": 2.0,
    }


def test_the_check_turns_onnxruntimes_telemetry_off(tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    export(small_model(), "onnx", tmp_path / "model.onnx")
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
