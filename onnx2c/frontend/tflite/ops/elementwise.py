"""Arithmetic, activations, comparisons and changes of type."""

from __future__ import annotations

import functools

from onnx2c.frontend.tflite.emit import Held, OnnxValue, cast, clip, node
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, is_quantized
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import FLOAT, is_float

_OF_REALS = {
    **{name.upper(): name for name in ("Abs", "Add", "Ceil", "Cos", "Div", "Elu", "Equal", "Exp", "Floor", "Greater")},
    **{name.upper(): name for name in ("Less", "Log", "Mul", "Neg", "PRelu", "Relu", "Round", "Sin", "Sqrt", "Sub")},
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_NOT": "Not",
    "LOGICAL_OR": "Or",
    "LOGISTIC": "Sigmoid",
    "TANH": "Tanh",
}


def _of_reals(op_type: str, *operands: TfliteOperand) -> OnnxValue:
    return node(op_type, *(x.real for x in operands))


for _name, _op_type in _OF_REALS.items():
    op(_name)(functools.partial(_of_reals, _op_type))


@op("ADD_N")
def add_n(first: TfliteOperand, *others: TfliteOperand) -> OnnxValue:
    return sum((x.real for x in others), first.real)


@op("MAXIMUM")
def maximum(a: TfliteOperand, b: TfliteOperand, *, result: TfliteTensor) -> OnnxValue:
    return node("Max", a.scaled(result.scales).real, b.scaled(result.scales).real)


@op("MINIMUM")
def minimum(a: TfliteOperand, b: TfliteOperand, *, result: TfliteTensor) -> OnnxValue:
    return node("Min", a.scaled(result.scales).real, b.scaled(result.scales).real)


@op("NOT_EQUAL")
def not_equal(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node("Not", a.real.equals(b.real))


@op("SQUARE")
def square(x: TfliteOperand) -> OnnxValue:
    return (real := x.real) * real


@op("SQUARED_DIFFERENCE")
def squared_difference(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return (difference := a.real - b.real) * difference


@op("RSQRT")
def rsqrt(x: TfliteOperand) -> OnnxValue:
    return node("Reciprocal", node("Sqrt", x.real))


@op("RELU6")
def relu6(x: TfliteOperand) -> OnnxValue:
    return clip(x.real, 0, 6)


@op("LEAKY_RELU")
def leaky_relu(x: TfliteOperand, *, alpha: float = 0.0) -> OnnxValue:
    return node("LeakyRelu", x.real, alpha=alpha)


@op("FLOOR_DIV")
def floor_div(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node("Floor", a.raw / b.raw) if is_float(a.raw.dtype) else (a.raw - floor_mod(a, b)) / b.raw


@op("FLOOR_MOD")
def floor_mod(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    if not is_float(a.raw.dtype):
        return node("Mod", a.raw, b.raw)
    rest = node("Mod", a.raw, b.raw, fmod=1)
    return node("Where", node("Sign", rest) * b.raw < 0, rest + b.raw, rest)


@op("SELECT_V2")
def select(condition: TfliteOperand, a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node("Where", condition.raw, a.raw, b.raw)


@op("CAST")
def cast_to(x: TfliteOperand, *, result: TfliteTensor) -> Held:
    return cast(x.stored, result.dtype)


@op("DEQUANTIZE")
def dequantize(x: TfliteOperand) -> OnnxValue:
    return x.real


@op("QUANTIZE")
def quantize(x: TfliteOperand, *, result: TfliteTensor) -> Held:
    real = x.real
    if x.tensor.scales and not is_quantized(x.tensor):  # of 32 bits, which ONNX does not quantise
        real = (cast(real, FLOAT) - x.tensor.scales.zero_point[0]) * x.tensor.scales.scale[0]
    if result.scales and not is_quantized(result):
        steps = node("Round", real / result.scales.scale[0]) + float(result.scales.zero_point[0])
        return cast(steps, result.dtype)
    return real
