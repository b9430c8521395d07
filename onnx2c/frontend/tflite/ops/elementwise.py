"""Arithmetic, activations, comparisons and changes of type."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from onnx2c.frontend.tflite.emit import Complex, Held, OnnxValue, cast, clip, filled, node, reshape
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, is_quantized, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import FLOAT, INT32, is_float

_UNARY = {
    **{name.upper(): name for name in ("Abs", "Ceil", "Cos", "Elu", "Exp", "Floor", "Log", "Neg", "Relu", "Round")},
    **{name.upper(): name for name in ("Sin", "Sqrt", "Tanh")},
    "HARD_SWISH": "HardSwish",
    "LOGICAL_NOT": "Not",
    "LOGISTIC": "Sigmoid",
}
_BINARY = {
    **{name.upper(): name for name in ("Add", "Div", "Equal", "Greater", "Less", "Pow", "PRelu", "Sub")},
    "GREATER_EQUAL": "GreaterOrEqual",
    "LESS_EQUAL": "LessOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
}
_CLAMPS = {"RELU6": (0, 6), "RELU_0_TO_1": (0, 1), "RELU_N1_TO_1": (-1, 1)}


def _unary(op_type: str, x: TfliteOperand) -> OnnxValue:
    return node(op_type, x.real)


def _binary(op_type: str, a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node(op_type, a.real, b.real)


def _clamp(low: int, high: int, x: TfliteOperand) -> OnnxValue:
    return clip(x.real, low, high)


for _name, _op_type in _UNARY.items():
    op(_name)(functools.partial(_unary, _op_type))
for _name, _op_type in _BINARY.items():
    op(_name)(functools.partial(_binary, _op_type))
for _name, _ends in _CLAMPS.items():
    op(_name)(functools.partial(_clamp, *_ends))


@op("MUL")
def multiply(a: TfliteOperand | Complex, b: TfliteOperand | Complex) -> OnnxValue | Complex:
    if isinstance(a, Complex) and isinstance(b, Complex):
        return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    require(type(a) is type(b), "only one of its inputs is complex")
    return a.real * b.real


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


@op("GELU")
def gelu(x: TfliteOperand, *, approximate: bool = False) -> OnnxValue:
    return node("Gelu", x.real, approximate="tanh" if approximate else "none")


@op("SIGN")
def sign(x: TfliteOperand) -> OnnxValue:
    real = x.real
    return cast(real > 0, real.dtype) - cast(real < 0, real.dtype)  # ONNX's Sign keeps a NaN


@op("ATAN2")
def atan2(y: TfliteOperand, x: TfliteOperand) -> OnnxValue:
    def has_minus(value: OnnxValue) -> OnnxValue:
        return (value < 0) | (1 / value < 0)  # the reciprocal shows the sign of a zero

    up, across = y.real, x.real
    rise, run = node("Abs", up), node("Abs", across)
    # Two zeros or two infinities have no quotient, and yet an angle.
    angle = node("Atan", node("Where", rise.equals(run), node("Sign", rise), rise / run))
    angle = node("Where", has_minus(across), math.pi - angle, angle)
    return node("Where", has_minus(up), node("Neg", angle), angle)


@op("BUCKETIZE")
def bucketize(x: TfliteOperand, *, boundaries: Sequence[float]) -> OnnxValue:
    values = node("Unsqueeze", x.real if is_float(x.real.dtype) else cast(x.raw, FLOAT), [-1])
    is_below = values < np.array(boundaries, FLOAT)
    return len(boundaries) - node("ReduceSum", cast(is_below, INT32), [-1], keepdims=0)


@op("LEAKY_RELU")
def leaky_relu(x: TfliteOperand, *, alpha: float = 0.0) -> OnnxValue:
    return node("LeakyRelu", x.real, alpha=alpha)


@op("FLOOR_DIV")
def floor_div(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    quotient = a.raw / b.raw
    if is_float(quotient.dtype):
        # The quotient may have been rounded up to a whole number, as in 1 / 0.1. Then most of the divisor remains.
        whole = node("Floor", quotient)
        is_too_high = whole.equals(quotient) & (node("Abs", floor_mod(a, b)) > node("Abs", b.raw) * 0.5)
        return whole - cast(is_too_high, whole.dtype)
    # The quotient is rounded towards zero. Taking the remainder off first could leave the type's range.
    rest = a.raw - quotient * b.raw
    return quotient - cast(_signs_differ(rest, b.raw), quotient.dtype)


def _signs_differ(a: OnnxValue, b: OnnxValue) -> OnnxValue:
    return (a < 0) & (b > 0) | (a > 0) & (b < 0)


@op("FLOOR_MOD")
def floor_mod(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    if not is_float(a.raw.dtype):
        return node("Mod", a.raw, b.raw)
    rest = node("Mod", a.raw, b.raw, fmod=1)
    return node("Where", _signs_differ(rest, b.raw), rest + b.raw, rest)


@op("SELECT_V2")
def select(condition: TfliteOperand, a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node("Where", condition.raw, a.raw, b.raw)


@op("SELECT")
def select_rows(condition: TfliteOperand, a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    # A vector of conditions chooses along the first axis, where broadcasting would take the last.
    chosen = reshape(condition.raw, [-1, *[1] * (a.rank - 1)]) if condition.rank == 1 else condition.raw
    return node("Where", chosen, a.raw, b.raw)


@op("CAST")
def cast_to(x: TfliteOperand | Complex, *, result: TfliteTensor) -> Held | Complex:
    if result.type_name != "COMPLEX64":
        return cast(x.real if isinstance(x, Complex) else x.stored, result.dtype)
    return x if isinstance(x, Complex) else Complex(cast(x.stored, FLOAT), filled(0.0, node("Shape", x.raw)))


@op("FAKE_QUANT")
def fake_quant(x: TfliteOperand, *, min: float, max: float, num_bits: int, narrow_range: bool = False) -> OnnxValue:
    require(min < max and 2 <= num_bits <= 16, "its range or its number of bits is not valid")
    steps = np.float32(2**num_bits - 1 - narrow_range)
    scale = (np.float32(max) - np.float32(min)) / steps
    zero_point = np.floor(np.clip(-np.float32(min) / scale, 0, steps) + np.float32(0.5))
    low, high = float(-zero_point * scale), float((steps - zero_point) * scale)
    return node("Floor", (clip(x.real, low, high) - low) * float(1 / scale) + 0.5) * float(scale) + low


@op("DENSIFY")
def densify(x: TfliteOperand) -> Held:
    """Sparse weights are stored dense, so they take as much flash and time as any others."""
    return x.stored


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
