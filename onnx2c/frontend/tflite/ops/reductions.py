"""Operators that combine the elements along some axes."""

from __future__ import annotations

import functools
from dataclasses import replace

from onnx2c.frontend.tflite.emit import Held, OnnxValue, cast, clip, node
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand
from onnx2c.frontend.tflite.registry import op

_LEAST_NORM = 1e-6


def _reduce(op_type: str, x: TfliteOperand, axes: TfliteOperand, *, keep_dims: bool = False) -> OnnxValue:
    chosen = sorted({x.axis(axis) for axis in axes.constant.ravel().tolist()})
    return node(op_type, x.real, chosen, keepdims=int(keep_dims), noop_with_empty_axes=int(not chosen))


for _name, _op_type in {"MEAN": "Mean", "SUM": "Sum", "REDUCE_MAX": "Max", "REDUCE_MIN": "Min"}.items():
    op(_name)(functools.partial(_reduce, f"Reduce{_op_type}"))
op("REDUCE_ALL")(functools.partial(_reduce, "ReduceMin"))


def _position(op_type: str, x: TfliteOperand, axis: TfliteOperand, *, result: TfliteTensor) -> Held:
    return cast(node(op_type, x.raw, axis=axis.constant.item(), keepdims=0), result.dtype)


op("ARG_MAX")(functools.partial(_position, "ArgMax"))
op("ARG_MIN")(functools.partial(_position, "ArgMin"))


@op("CUMSUM")
def cumsum(x: TfliteOperand, axis: TfliteOperand, *, exclusive: bool = False, reverse: bool = False) -> OnnxValue:
    """TensorFlow Lite Micro's int8 kernel takes the input's zero point off once too often. This does not."""
    return node("CumSum", x.real, axis.constant.item(), exclusive=int(exclusive), reverse=int(reverse))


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
