"""An ONNX file that carries its classes and preprocessing, and onnxruntime to run it."""

import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import onnx
import torch
from onnx import helper
from onnxscript import optimizer
from torch import Tensor

from ..errors import SegfastError, first_line
from ..models.config import ModelConfig, encoder_name
from ..models.segmenter import Segmenter
from ..models.weights.pretrained import Weights
from .onnx_ops import Traceable
from .opset import TRACED_OPSET, lowered

MAX_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the graph
TRACED_SIZE = (211, 307)  # far from 1, and odd, so that the tracer takes nothing about it for granted
FOLDED_ELEMENTS = 2**24  # constants as large as any weight are multiplied out


def write(config: ModelConfig, weights: Weights, path: Path) -> None:
    if sum(tensor.nbytes for tensor in weights.values()) > MAX_BYTES:
        raise SegfastError("This model's weights are over 2 GiB, which is more than one ONNX file holds.")
    with torch.random.fork_rng([]):
        network = Traceable(config).eval().requires_grad_(False)
    network.load_state_dict(weights)
    try:
        with _quietly():
            model = _traced(network)
    except torch.onnx.OnnxExporterError as error:
        cause = first_line(error.__cause__ or error)
        raise SegfastError(
            f"PyTorch cannot turn {encoder_name(config.encoder)} into an ONNX graph: {cause}."
        ) from error
    _tidy(model)
    helper.set_model_props(model, {name: json.dumps(value) for name, value in _metadata(config).items()})
    path.write_bytes(lowered(model).SerializeToString())


def runner(path: Path) -> Callable[..., Tensor]:
    # Importing onnxruntime otherwise starts an uploader, which reports on the machine and its models to Microsoft.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])

    def run(*inputs: Tensor) -> Tensor:
        feed = {slot.name: value.numpy() for slot, value in zip(session.get_inputs(), inputs, strict=True)}
        return torch.from_numpy(session.run(None, feed)[0])

    return run


def _traced(network: Segmenter) -> onnx.ModelProto:
    channels = {"images": 3, "depth": 1} if network.config.takes_depth else {"images": 3}
    program = torch.onnx.export(
        network,
        tuple(torch.zeros(2, count, *TRACED_SIZE) for count in channels.values()),
        input_names=list(channels),
        output_names=["logits"],
        dynamic_shapes=[dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC) for _ in channels],
        opset_version=TRACED_OPSET,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    optimizer.optimize(program.model, input_size_limit=FOLDED_ELEMENTS, output_size_limit=FOLDED_ELEMENTS)
    return program.model_proto


def _tidy(model: onnx.ModelProto) -> None:
    """Name the free dimensions, and drop the tracer's notes, which hold this machine's paths."""
    model.producer_name, graph = "segfast", model.graph
    model.ClearField("producer_version")
    graph.ClearField("value_info")
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    for values, prefix in ((graph.input, ""), (graph.output, "logits_")):
        for batch, _, height, width in (value.type.tensor_type.shape.dim for value in values):
            batch.dim_param, height.dim_param, width.dim_param = "batch", f"{prefix}height", f"{prefix}width"


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own affairs. What it wrote is checked by running it."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _metadata(config: ModelConfig) -> dict[str, object]:
    return {
        "classes": config.classes.names,
        "colours": config.classes.colours,
        "mean": config.mean,
        "std": config.std,
        "short_side": config.short_side,
        "near": config.near,
        **asdict(config.reading),
    }
