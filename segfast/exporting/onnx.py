"""An ONNX file that carries its classes and preprocessing, and onnxruntime to run it."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

from ..models.config import ModelConfig
from ..models.weights.pretrained import Weights
from .onnx_graph import OPSET
from .onnx_network import Network


def write(config: ModelConfig, weights: Weights, path: Path) -> None:
    channels = {"images": 3, "depth": 1} if config.takes_depth else {"images": 3}
    inputs = [_described(name, count, "height", "width") for name, count in channels.items()]
    output = _described("logits", len(config.classes), "logits_height", "logits_width")
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model(
        helper.make_graph([], "segfast", inputs, [output]),
        producer_name="segfast",
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
    )
    Network(model.graph, config, weights).build()
    helper.set_model_props(model, {name: json.dumps(value) for name, value in _metadata(config).items()})
    path.write_bytes(model.SerializeToString())


def runner(path: Path) -> Callable[..., Tensor]:
    # Importing onnxruntime otherwise starts an uploader, which reports on the machine and its models to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> Tensor:
        feed = {slot.name: value.numpy() for slot, value in zip(session.get_inputs(), inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


def _described(name: str, channels: int, height: str, width: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", channels, height, width])


def _metadata(config: ModelConfig) -> dict[str, object]:
    return {
        "classes": config.classes.names,
        "colours": config.classes.colours,
        "mean": config.mean,
        "std": config.std,
        "short_side": config.short_side,
        "near": config.near,
    }
