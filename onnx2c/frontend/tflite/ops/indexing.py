"""Operators that pick elements by position."""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.tflite.emit import OnnxValue, node, part, reshape, value_of, vector
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import FLOAT, UINT8

_END = 2**62


def _run_of(x: OnnxValue, axis: int, start: OnnxValue | int, count: OnnxValue | int) -> OnnxValue:
    """Where only the start is found at run time, the result keeps a fixed size."""
    if isinstance(start, OnnxValue) and isinstance(count, int):
        return node("Gather", x, start + node("Range", 0, count, 1), axis=axis)
    return part(x, axis, start, start + count)


@op("SLICE")
def slice_of(x: TfliteOperand, begin: TfliteOperand, size: TfliteOperand) -> OnnxValue:
    y = x.raw
    for axis, (start, count, extent) in enumerate(zip(begin.items(), size.items(), x.extents, strict=True)):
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
    y, axis, steps = x.raw, 0, strides.constant.tolist()
    for k, (start, stop, step) in enumerate(zip(begin.items(), end.items(), steps, strict=True)):
        first = (0 if step > 0 else -1) if begin_mask >> k & 1 else start
        if ellipsis_mask >> k & 1:
            axis += x.rank - (len(steps) - 1 - (new_axis_mask & ~ellipsis_mask).bit_count())
        elif new_axis_mask >> k & 1:
            y, axis = node("Unsqueeze", y, [axis]), axis + 1
        elif shrink_axis_mask >> k & 1:
            y = node("Gather", y, first, axis=axis)
        else:
            if offset and not end_mask >> k & 1:
                y = part(part(y, axis, first, _END * step // abs(step), step), axis, 0, -(-stop // step))
            else:
                y = part(y, axis, first, _END * step // abs(step) if end_mask >> k & 1 else stop, step)
            axis += 1
    return y


@op("GATHER")
def gather(x: TfliteOperand, positions: TfliteOperand, *, axis: int = 0, batch_dims: int = 0) -> OnnxValue:
    axis, shared = x.axis(axis), batch_dims + positions.rank * (batch_dims < 0)
    if not shared:
        return node("Gather", x.raw, positions.indices, axis=axis)
    between, picked = axis - shared, positions.rank - shared
    moved = x.transposed([*range(shared), axis, *range(shared, axis), *range(axis + 1, x.rank)])
    y = node("GatherND", moved.raw, node("Unsqueeze", positions.indices, [-1]), batch_dims=shared)
    order = list(range(x.rank - 1 + picked))
    order[shared : axis + picked] = np.roll(order[shared : axis + picked], between).tolist()
    return node("Transpose", y, perm=order)


@op("GATHER_ND")
def gather_nd(x: TfliteOperand, positions: TfliteOperand) -> OnnxValue:
    return node("GatherND", x.raw, positions.indices)


@op("EMBEDDING_LOOKUP")
def embedding_lookup(rows: TfliteOperand, table: TfliteOperand, *, result: TfliteTensor) -> OnnxValue:
    y, scales = node("Gather", table.raw, rows.indices), table.tensor.scales
    if result.dtype != FLOAT or not scales:
        return y
    require(table.raw.dtype != UINT8, "it gives floats from a table of uint8")  # the kernel takes it as symmetric
    unit = scales.scale[0] if scales.scale.size == 1 else node("Gather", scales.scale, rows.indices)
    return node("DequantizeLinear", y, 1.0) * reshape(unit, [-1, *[1] * (table.rank - 1)])


@op("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: TfliteOperand, update: TfliteOperand, begin: TfliteOperand) -> OnnxValue:
    spread, is_inside = update.raw, value_of(np.asarray(True))
    for axis, start in enumerate(begin.items()):
        if x.tensor.shape[axis] is not None and x.tensor.shape[axis] == update.tensor.shape[axis]:
            continue
        whole, length = x.extents[axis], update.extents[axis]
        at = node("Range", 0, whole, 1) - node("Clip", start, 0, whole - length)
        spread = node("Gather", spread, node("Clip", at, 0, length - 1), axis=axis)
        is_inside &= node("Reshape", (at >= 0) & (at < length), vector([-1, *[1] * (x.rank - 1 - axis)]))
    return node("Where", is_inside, spread, x.raw)
