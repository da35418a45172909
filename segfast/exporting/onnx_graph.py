"""Writing an ONNX graph one operator at a time."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from torch import Tensor

OPSET = 17  # the first with LayerNormalization

Value = str  # the name of a tensor in the graph
Operand = Value | Tensor | list[int] | float


class Graph:
    def __init__(self, proto: onnx.GraphProto) -> None:
        self.proto = proto

    def op(self, kind: str, *operands: Operand, output: Value | None = None, **attributes: Any) -> Value:
        """Append an operator. An operand that is no `Value` becomes a constant, and "" leaves an optional one out."""
        name = f"{kind}_{len(self.proto.node)}"
        inputs = [self._value(operand, f"{name}.{index}") for index, operand in enumerate(operands)]
        self.proto.node.append(helper.make_node(kind, inputs, [output or name], name, **attributes))
        return output or name

    def _value(self, operand: Operand, name: str) -> Value:
        if isinstance(operand, str):
            return operand
        array = np.asarray(operand, np.int64 if isinstance(operand, list) else np.float32)
        self.proto.initializer.append(numpy_helper.from_array(array, name))
        return name
