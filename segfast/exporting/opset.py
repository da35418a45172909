"""From opset 18, the oldest that torch.onnx writes, to the opset 17 that segfast's graphs promise.

ONNX's own converter has no rule for Pad, and leaves Split invalid.
"""

import onnx
from onnx import helper, numpy_helper

TRACED_OPSET, OPSET = 18, 17

# Attributes that opset 18 added, with the values at which they change nothing.
_NEUTRAL = {("Resize", "antialias"): 0, ("Resize", "keep_aspect_ratio_policy"): b"stretch"}


def lowered(traced: onnx.ModelProto) -> onnx.ModelProto:
    """The graph in opset 17. One that needs an operator of 18, as a timm backbone may, is returned as it is."""
    model = onnx.ModelProto()
    model.CopyFrom(traced)
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        for attribute in list(node.attribute):
            neutral = _NEUTRAL.get((node.op_type, attribute.name))
            is_implied = attribute.name == "num_outputs" and node.op_type == "Split"
            if is_implied or (neutral is not None and helper.get_attribute_value(attribute) == neutral):
                node.attribute.remove(attribute)
        if node.op_type.startswith("Reduce") and node.op_type != "ReduceSum":
            _make_axes_an_attribute(node, constants)
    used = {name for node in model.graph.node for name in node.input}
    for name in constants.keys() - used:
        model.graph.initializer.remove(constants[name])
    del model.opset_import[:]
    model.opset_import.append(helper.make_opsetid("", OPSET))
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    try:
        onnx.checker.check_model(model)
    except onnx.checker.ValidationError:
        return traced
    return model


def _make_axes_an_attribute(node: onnx.NodeProto, constants: dict[str, onnx.TensorProto]) -> None:
    if len(node.input) == 2 and node.input[1] in constants:
        kept = [attribute for attribute in node.attribute if attribute.name != "noop_with_empty_axes"]
        axes = numpy_helper.to_array(constants[node.input.pop()]).flatten().tolist()
        del node.attribute[:]
        node.attribute.extend([*kept, helper.make_attribute("axes", axes)])
