"""Restate a model so that ONNX Runtime's outputs can be compared with generated code."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import numpy_helper

# The inputs that are weights, with their zero points; and the zero point of the activations, if they may be signed.
_INTEGER_PRODUCTS: dict[str, tuple[dict[int, int], int | None]] = {
    "MatMulInteger": ({1: 3}, 2),
    "MatMulIntegerToFloat": ({1: 5}, 4),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], ({3: 5}, 2)),
    "QAttention": ({1: 7}, 6),
    "DynamicQuantizeMatMul": ({1: 3}, None),
    "DynamicQuantizeLSTM": ({1: 9, 2: 11}, None),
}


def comparable(original: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    _drop_zip_maps(model)
    _make_weights_unsigned(model.graph)
    return model


def _drop_zip_maps(model: onnx.ModelProto) -> None:
    """As in generated code, such an output is the plain tensor."""
    for node in filter(lambda node: node.op_type == "ZipMap", model.graph.node):
        node.CopyFrom(onnx.helper.make_node("Identity", node.input, node.output))
        for value in model.graph.output:
            if value.name in node.output:
                value.CopyFrom(onnx.helper.make_tensor_value_info(value.name, onnx.TensorProto.FLOAT, None))
        if not any(entry.domain in ("", "ai.onnx") for entry in model.opset_import):
            model.opset_import.add(domain="", version=13)


def _make_weights_unsigned(graph: onnx.GraphProto) -> None:
    """On x86 without VNNI, ONNX Runtime's products of uint8 and int8 saturate. Those of uint8 and uint8 are exact."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    signed = {name for name, tensor in stored.items() if tensor.data_type == onnx.TensorProto.INT8}
    unsigned = {name for name, tensor in stored.items() if tensor.data_type == onnx.TensorProto.UINT8}
    unsigned |= {name for node in graph.node if node.op_type == "DynamicQuantizeLinear" for name in node.output}
    for node in graph.node:
        pairs, zero_point = _INTEGER_PRODUCTS.get(node.op_type, ({}, None))
        names, places = dict(enumerate(node.input)), [*pairs, *pairs.values()]
        if (zero_point is None or names.get(zero_point) in unsigned) and all(names.get(k) in signed for k in places):
            for k in places:
                node.input[k] = name = f"{names[k]}/onnx2c-unsigned"
                if name not in stored:
                    values = numpy_helper.to_array(stored[names[k]]).view(np.uint8) ^ np.uint8(128)
                    stored[name] = numpy_helper.from_array(np.asarray(values), name)
                    graph.initializer.append(stored[name])
