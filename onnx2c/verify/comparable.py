"""Restate a model so that ONNX Runtime's outputs can be compared with generated code."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import numpy_helper

from onnx2c.frontend.load.onnx_graph import opsets_of
from onnx2c.frontend.ops import qonnx
from onnx2c.verify.inlined_stages import with_stages_inlined

# The inputs that are weights, with their zero points; and the zero point of the activations, if they may be signed.
_INTEGER_PRODUCTS: dict[str, tuple[dict[int, int], int | None]] = {
    "MatMulInteger": ({1: 3}, 2),
    "MatMulIntegerToFloat": ({1: 5}, 4),
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], ({3: 5}, 2)),
    "QAttention": ({1: 7}, 6),
    "DynamicQuantizeMatMul": ({1: 3}, None),
    "DynamicQuantizeLSTM": ({1: 9, 2: 11}, None),
}

# QONNX's rounding modes in standard operators, from `t` to `level`.
_MAGNITUDE = "sign = Sign(t)  size = Abs(t)  {}  level = Mul(sign, whole)"
_ROUNDINGS = {
    **dict.fromkeys(["ROUND", "HALF_EVEN"], "level = Round(t)"),
    "CEIL": "level = Ceil(t)",
    "FLOOR": "level = Floor(t)",
    "UP": _MAGNITUDE.format("whole = Ceil(size)"),
    "DOWN": _MAGNITUDE.format("whole = Floor(size)"),
    "HALF_UP": _MAGNITUDE.format("moved = Add(size, half)  whole = Floor(moved)"),
    "HALF_DOWN": _MAGNITUDE.format("moved = Sub(size, half)  whole = Ceil(moved)"),
}
_SIGN = "minus = Neg(one)  is_negative = Less({}, nought)  bipolar = Where(is_negative, minus, one)"
_SCALED = "steps = Div(x, scale)  shifted = Add(steps, zero)"
_CLAMP = """magnitude_bits = Sub(bits, signed)  count = Pow(two, magnitude_bits)  top = Sub(count, one)
    short = Sub(narrow, count)  low = Mul(short, signed)  unsigned = Sub(one, signed)  cut = Mul(narrow, unsigned)
    high = Sub(top, cut)  above = Max({}, low)  t = Min(above, high)"""


def comparable(original: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(with_stages_inlined(original))
    _drop_zip_maps(model)
    _make_weights_unsigned(model.graph)
    _define_qonnx(model)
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


def _define_qonnx(model: onnx.ModelProto) -> None:
    """ONNX Runtime lacks QONNX's operators, so each such node calls a function of its own."""
    opset = opsets_of(model).get("", 13)
    for number, node in enumerate(model.graph.node):
        if node.domain not in qonnx.DOMAINS:
            continue
        given = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        mode = given.get("rounding_mode", b"FLOOR" if node.op_type == "Trunc" else b"ROUND").decode().upper()
        numbers = {"nought": 0, "half": 0.5, "one": 1, "two": 2}
        numbers |= {"signed": bool(given.get("signed", 1)), "narrow": bool(given.get("narrow", 0))}
        constants = " ".join(f"{name} = Constant<value = float {{{float(n)}}}>()" for name, n in numbers.items())
        inputs, body = _qonnx_function(node, _ROUNDINGS.get(mode, ""))
        node.op_type, node.domain = f"{node.op_type}{number}", "onnx2c.qonnx"
        node.ClearField("attribute")
        head = f'<domain: "{node.domain}", opset_import: ["": {opset}]> {node.op_type} ({inputs}) => (y)'
        model.functions.append(onnx.parser.parse_function(f"{head} {{ {constants} {body} }}"))
        if node.domain not in opsets_of(model):
            model.opset_import.add(domain=node.domain, version=1)


def _qonnx_function(node: onnx.NodeProto, rounding: str) -> tuple[str, str]:
    """Its inputs and its body."""
    if node.op_type == "BipolarQuant":
        return "x, scale", f"{_SIGN.format('x')}  y = Mul(bipolar, scale)"
    if node.op_type != "Trunc":
        body = f"""{_SCALED}  {_CLAMP.format("shifted")}  {rounding}  {_SIGN.format("shifted")}
            is_bipolar = Less(magnitude_bits, half)  chosen = Where(is_bipolar, bipolar, level)
            centred = Sub(chosen, zero)  y = Mul(centred, scale)"""
        return "x, scale, zero, bits", body
    if len(node.input) == 5:
        body = f"""{_SCALED}  wide = Round(shifted)  dropped = Sub(wide_bits, bits)  divisor = Pow(two, dropped)
            t = Div(wide, divisor)  {rounding}  centred = Sub(level, zero)  y = Mul(centred, scale)"""
        return "x, scale, zero, wide_bits, bits", body
    body = f"""{_SCALED}  wide = Round(shifted)  ratio = Div(new_scale, scale)  logarithm = Log(ratio)  base = Log(two)
        exponent = Div(logarithm, base)  dropped = Round(exponent)  divisor = Pow(two, dropped)
        divided = Div(wide, divisor)  {_CLAMP.format("divided")}  {rounding}
        new_zero = Div(zero, divisor)  centred = Sub(level, new_zero)  y = Mul(centred, new_scale)"""
    return "x, scale, zero, wide_bits, new_scale, bits", body
