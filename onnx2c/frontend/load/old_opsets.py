"""Bring a model from before opset 7 up to it, with ONNX's converter."""

from __future__ import annotations

import onnx
from onnx import version_converter

from onnx2c.errors import CompileError, printable
from onnx2c.frontend.load.onnx_graph import domain_name, opsets_of

OLDEST_OPSET = 7


def upgraded(model: onnx.ModelProto) -> onnx.ModelProto:
    """It may change `model`."""
    opset = opsets_of(model).get("", OLDEST_OPSET)
    if opset >= OLDEST_OPSET:
        return model
    # The converter no longer knows the experimental operators, so an Identity stands in for each.
    experimental = {}
    for node in model.graph.node:
        if not domain_name(node.domain) and not onnx.defs.has(node.op_type, opset) and len(node.output) == 1:
            experimental[node.output[0]] = node.SerializeToString()
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output))
    try:
        _check(model)
        converted = version_converter.convert_version(model, OLDEST_OPSET)
    except Exception as error:  # its C++ raises many kinds
        raise CompileError(
            f"ONNX cannot convert this model from opset {opset} ({printable(str(error))}). Export it with a newer one."
        ) from None
    for node in converted.graph.node:
        if node.output and node.output[0] in experimental:
            node.ParseFromString(experimental[node.output[0]])
    if experimental:  # the shapes that were inferred through a stand-in may be wrong
        del converted.graph.value_info[:]
    return converted


def _check(model: onnx.ModelProto) -> None:
    """The converter trusts its input. It needs no types or shapes for the outputs, though the checker asks for them."""
    checked = onnx.ModelProto()
    checked.CopyFrom(model)
    for value in checked.graph.output:
        value.type.tensor_type.shape.SetInParent()
        value.type.tensor_type.elem_type = value.type.tensor_type.elem_type or onnx.TensorProto.FLOAT
    onnx.checker.check_model(checked)
