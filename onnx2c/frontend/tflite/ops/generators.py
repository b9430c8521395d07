"""Operators that make a tensor from shapes and a few numbers."""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.tflite.emit import Complex, Held, OnnxValue, cast, filled, node, positions, reshape
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import INT32
from onnx2c.limits import MOST_RANK


@op("SHAPE")
def shape_of(x: TfliteOperand | Complex, *, result: TfliteTensor) -> Held:
    return cast(node("Shape", x.real if isinstance(x, Complex) else x.raw), result.dtype)


@op("RANK")
def rank_of(x: TfliteOperand) -> Held:
    return np.asarray(x.rank, INT32)


@op("BROADCAST_ARGS")
def broadcast_args(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    rank = max(a.extent(0), b.extent(0))
    first, second = (node("Pad", x.raw, [rank - x.extent(0), 0], np.ones((), x.raw.dtype)) for x in (a, b))
    return node("Where", first.equals(1), second, first)


@op("FILL")
def fill(shape: TfliteOperand, value: TfliteOperand) -> OnnxValue:
    return filled(reshape(value.raw, []), shape.indices)


@op("ZEROS_LIKE")
def zeros_like(x: TfliteOperand) -> OnnxValue:
    return filled(np.zeros((), x.real.dtype), node("Shape", x.raw))


@op("RANGE")
def number_range(start: TfliteOperand, limit: TfliteOperand, delta: TfliteOperand) -> OnnxValue:
    return node("Range", *(reshape(x.raw, []) for x in (start, limit, delta)))


@op("ONE_HOT")
def one_hot(
    chosen: TfliteOperand, depth: TfliteOperand, on: TfliteOperand, off: TfliteOperand, *, axis: int = -1
) -> OnnxValue:
    # ONNX's OneHot counts a negative index from the end. Here it chooses nothing.
    require(-1 <= axis <= chosen.rank, "its axis is out of range")
    later_axes = 0 if axis == -1 else chosen.rank - axis
    classes = reshape(positions(*depth.items(1)), [-1, *[1] * later_axes])
    is_on = node("Unsqueeze", chosen.indices, [axis]).equals(classes)
    return node("Where", is_on, reshape(on.raw, []), reshape(off.raw, []))


@op("MATRIX_DIAG")
def matrix_diag(diagonal: TfliteOperand) -> OnnxValue:
    diagonal.require_rank(1, MOST_RANK)
    count, zero = diagonal.extents[-1], np.zeros((), diagonal.real.dtype)
    return node("Where", _is_on_diagonal(count, count), node("Unsqueeze", diagonal.real, [-1]), zero)


@op("MATRIX_SET_DIAG")
def matrix_set_diag(x: TfliteOperand, diagonal: TfliteOperand) -> OnnxValue:
    x.require_rank(2, MOST_RANK)
    diagonal.require_rank(x.rank - 1)
    rows, columns = x.extents[-2:]
    by_column = node("Gather", diagonal.raw, node("Min", positions(columns), diagonal.extents[-1] - 1), axis=-1)
    return node("Where", _is_on_diagonal(rows, columns), node("Unsqueeze", by_column, [-2]), x.raw)


def _is_on_diagonal(rows: OnnxValue | int, columns: OnnxValue | int) -> OnnxValue:
    return node("Unsqueeze", positions(rows), [1]).equals(positions(columns))
