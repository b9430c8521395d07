"""Operators that combine the elements along some axes."""

from __future__ import annotations

import functools
from dataclasses import replace

from onnx2c.frontend.tflite.emit import Held, OnnxValue, cast, clip, node
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.ops.layers import channels_first, channels_last
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import BOOL, INT32, INT64, UINT8, DType, bits, is_integer
from onnx2c.limits import MOST_LAYER_EXTENT

_LEAST_NORM = 1e-6


def _reduce(op_type: str, x: TfliteOperand, axes: TfliteOperand, *, keep_dims: bool = False) -> OnnxValue:
    chosen = sorted({x.axis(axis) for axis in axes.integers})
    values = x.real
    wide = _accumulator(op_type, values.dtype)
    y = node(op_type, cast(values, wide), chosen, keepdims=int(keep_dims), noop_with_empty_axes=int(not chosen))
    return cast(y, values.dtype)


def _accumulator(op_type: str, dtype: DType) -> DType:
    """ONNX reduces few of the narrow integers, and would let the sum in a mean of int32 wrap."""
    if not is_integer(dtype):
        return dtype
    least = INT64 if op_type == "ReduceMean" else INT32
    return least if bits(dtype) < bits(least) else dtype


for _name, _op_type in {"MEAN": "Mean", "SUM": "Sum", "REDUCE_MAX": "Max", "REDUCE_MIN": "Min"}.items():
    op(_name)(functools.partial(_reduce, f"Reduce{_op_type}"))
op("REDUCE_PROD")(functools.partial(_reduce, "ReduceProd"))
op("REDUCE_ALL")(functools.partial(_reduce, "ReduceMin"))
op("REDUCE_ANY")(functools.partial(_reduce, "ReduceMax"))


def _position(op_type: str, x: TfliteOperand, axis: TfliteOperand, *, result: TfliteTensor) -> Held:
    levels = cast(x.raw, UINT8) if x.raw.dtype == BOOL else x.raw
    return cast(node(op_type, levels, axis=axis.integer, keepdims=0), result.dtype)


op("ARG_MAX")(functools.partial(_position, "ArgMax"))
op("ARG_MIN")(functools.partial(_position, "ArgMin"))


@op("CUMSUM")
def cumsum(x: TfliteOperand, axis: TfliteOperand, *, exclusive: bool = False, reverse: bool = False) -> OnnxValue:
    """TensorFlow Lite Micro's int8 kernel takes the input's zero point off once too often. This does not."""
    return node("CumSum", x.real, axis.integer, exclusive=int(exclusive), reverse=int(reverse))


@op("SOFTMAX")
def softmax(x: TfliteOperand, *, beta: float) -> OnnxValue:
    if (scales := x.tensor.scales) and beta > 0:
        return node("Softmax", x.scaled(replace(scales, scale=scales.scale * beta)).real)
    return node("Softmax", x.real if beta == 1 else x.real * beta)


@op("LOG_SOFTMAX")
def log_softmax(x: TfliteOperand) -> OnnxValue:
    return node("LogSoftmax", x.real)


@op("L2_NORMALIZATION")
def l2_normalization(x: TfliteOperand) -> OnnxValue:
    real = x.real
    return real / clip(node("ReduceL2", real, [-1]), _LEAST_NORM, None)


@op("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: TfliteOperand, *, radius: int, bias: float, alpha: float, beta: float) -> OnnxValue:
    """LiteRT's reference kernel leaves the last channel out of each window. This does not, nor does TensorFlow."""
    require(0 <= radius <= MOST_LAYER_EXTENT, "its radius is out of range")
    size = 2 * radius + 1  # ONNX divides alpha by it
    return channels_last(node("LRN", channels_first(x.real), size=size, alpha=alpha * size, beta=beta, bias=bias))
