"""Operators that pick elements by position."""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.tflite.emit import OnnxValue, backwards, cast, node, part, positions, reshape, value_of, vector
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import FLOAT, INT8, INT32, UINT8, bits

_END = 2**62


def _run_of(x: OnnxValue, axis: int, start: OnnxValue | int, count: OnnxValue | int) -> OnnxValue:
    """Where only the start is found at run time, the result keeps a fixed size."""
    if isinstance(start, OnnxValue) and isinstance(count, int):
        return node("Gather", x, start + positions(count), axis=axis)
    return part(x, axis, start, start + count)


@op("SLICE")
def slice_of(x: TfliteOperand, begin: TfliteOperand, size: TfliteOperand) -> OnnxValue:
    y, runs = x.raw, zip(begin.items(x.rank), size.items(x.rank), x.extents, strict=True)
    for axis, (start, count, extent) in enumerate(runs):
        if isinstance(count, OnnxValue):
            count = node("Where", count < 0, value_of(extent) - start, count)
        y = part(y, axis, start) if count == -1 else _run_of(y, axis, start, count)
    return y


@op("STRIDED_SLICE")
def strided_slice(
    x: TfliteOperand,
    begin: TfliteOperand,
    end: TfliteOperand,
    strides: TfliteOperand,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> OnnxValue:
    """The strides must be constants."""
    y, axis, steps = x.raw, 0, strides.integers
    require(0 not in steps, "a stride is zero")
    for k, (start, stop, step) in enumerate(zip(begin.items(len(steps)), end.items(len(steps)), steps, strict=True)):
        first = (0 if step > 0 else -1) if begin_mask >> k & 1 else start
        if ellipsis_mask >> k & 1:
            axis += x.rank - (len(steps) - 1 - (new_axis_mask & ~ellipsis_mask).bit_count())
        elif new_axis_mask >> k & 1:
            y, axis = node("Unsqueeze", y, [axis]), axis + 1
        elif shrink_axis_mask >> k & 1:
            y = node("Gather", y, first, axis=axis)
        else:
            direction = 1 if step > 0 else -1
            if end_mask >> k & 1:
                y = _strided(y, axis, first, _END * direction, step)
            elif offset:  # the end counts from the start
                length = node("Max", stop * direction, 0)
                y = part(_strided(y, axis, first, _END * direction, direction), axis, 0, length, abs(step))
            else:
                y = _strided(y, axis, first, stop, step)
            axis += 1
    return y


def _strided(x: OnnxValue, axis: int, start: OnnxValue | int, stop: OnnxValue | int, step: int) -> OnnxValue:
    if step > 0:
        return part(x, axis, start, stop, step)
    # Going backwards from before the first element, ONNX still takes that element. Going forwards, the two agree.
    return part(backwards(x, axis), axis, -1 - start, -1 - stop, -step)


@op("GATHER")
def gather(x: TfliteOperand, places: TfliteOperand, *, axis: int = 0, batch_dims: int = 0) -> OnnxValue:
    axis, shared = x.axis(axis), batch_dims if batch_dims >= 0 else batch_dims + places.rank
    require(0 <= shared <= min(axis, places.rank), "its batch_dims is out of range")
    if not shared:
        return node("Gather", x.raw, places.indices, axis=axis)
    between, picked = axis - shared, places.rank - shared
    moved = x.transposed([*range(shared), axis, *range(shared, axis), *range(axis + 1, x.rank)])
    y = node("GatherND", moved.raw, node("Unsqueeze", places.indices, [-1]), batch_dims=shared)
    order = list(range(x.rank - 1 + picked))
    order[shared : axis + picked] = np.roll(order[shared : axis + picked], between).tolist()
    return node("Transpose", y, perm=order)


@op("GATHER_ND")
def gather_nd(x: TfliteOperand, places: TfliteOperand) -> OnnxValue:
    return node("GatherND", x.raw, places.indices)


@op("EMBEDDING_LOOKUP")
def embedding_lookup(rows: TfliteOperand, table: TfliteOperand, *, result: TfliteTensor) -> OnnxValue:
    levels = cast(table.stored, INT8) if bits(table.stored.dtype) < 8 else table.raw  # ONNX gathers whole bytes
    y, scales = node("Gather", levels, rows.indices), table.tensor.scales
    if result.dtype != FLOAT or not scales:
        return y
    require(table.raw.dtype != UINT8, "it gives floats from a table of uint8")  # the kernel takes it as symmetric
    unit = scales.scale[0] if scales.scale.size == 1 else node("Gather", scales.scale, rows.indices)
    return node("DequantizeLinear", y, 1.0) * reshape(unit, [-1, *[1] * (table.rank - 1)])


@op("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: TfliteOperand, update: TfliteOperand, begin: TfliteOperand) -> OnnxValue:
    update.require_rank(x.rank)
    spread, is_inside = update.raw, value_of(np.asarray(True))
    for axis, start in enumerate(begin.items(x.rank)):
        if x.tensor.shape[axis] is not None and x.tensor.shape[axis] == update.tensor.shape[axis]:
            continue
        whole, length = x.extents[axis], update.extents[axis]
        at = positions(whole) - node("Clip", start, 0, whole - length)
        spread = node("Gather", spread, node("Clip", at, 0, length - 1), axis=axis)
        is_inside &= node("Reshape", (at >= 0) & (at < length), vector([-1, *[1] * (x.rank - 1 - axis)]))
    return node("Where", is_inside, spread, x.raw)


@op("REVERSE_SEQUENCE")
def reverse_sequence(x: TfliteOperand, lengths: TfliteOperand, *, seq_dim: int, batch_dim: int = 0) -> OnnxValue:
    front = [x.axis(seq_dim), x.axis(batch_dim)]
    order = front + [axis for axis in range(x.rank) if axis not in front]
    y = node("ReverseSequence", x.transposed(order).raw, lengths.indices, time_axis=0, batch_axis=1)
    return node("Transpose", y, perm=np.argsort(order).tolist())


@op("HASHTABLE_LOOKUP")
def hashtable_lookup(wanted: TfliteOperand, keys: TfliteOperand, rows: TfliteOperand) -> list[OnnxValue]:
    is_match = cast(node("Unsqueeze", wanted.raw, [1]).equals(keys.raw), INT32)
    hits = node("ReduceMax", is_match, [1], keepdims=0)
    found = node("Gather", rows.raw, node("ArgMax", is_match, axis=1, keepdims=0))
    is_hit = reshape(hits > 0, [-1, *[1] * (rows.rank - 1)])
    return [node("Where", is_hit, found, np.zeros((), found.dtype)), cast(hits, UINT8)]
