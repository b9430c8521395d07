"""An int8 value times a constant for each channel, plus another, in fixed point: a PRelu or a lone normalisation."""

from __future__ import annotations

import math

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast
from onnx2c.ir.dims import Index
from onnx2c.ir.dtypes import DOUBLE, INT8, INT32, Array
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.scalar import Apply, Expr, Guard, Reduce, walk
from onnx2c.ir.views import constant_view
from onnx2c.passes.elementwise import line_after
from onnx2c.passes.fixed_point import Quantized, per_tensor

_LEAST_SHIFT = 12  # the multipliers' rounding then moves a result by at most a 64th of a step
_MOST_CHANNELS = 4096


def scaled_by_channel(target: Quantized) -> Expr | None:
    """The level of `target.operand`, if that is such a function."""
    constants = [part for part in walk(target.operand) if _is_constant(part)]
    along = frozenset().union(*(part.variables for part in constants))
    channel = next(iter(along)) if len(along) == 1 else None
    if not isinstance(channel, Index) or not isinstance(channel.extent, int) or channel.extent > _MOST_CHANNELS:
        return None
    with np.errstate(all="ignore"):
        if (line := _line(target.operand, channel)) is None:
            return None
        ratios, offsets = (np.broadcast_to(values / target.scale, dims.upper(channel.extent)) for values in line[1:])
        reach = float(np.max(128 * abs(ratios) + abs(offsets))) + 130
    shift = 31 - math.frexp(reach)[1]
    if not math.isfinite(reach) or shift < _LEAST_SHIFT:
        return None
    multiplier, bias = (
        algebra.load(constant_view(np.rint(np.ldexp(values, shift)).astype(INT32)).buffer, channel)
        for values in (ratios, offsets + target.zero_point + 0.5)
    )
    return cast(apply("saturate8", apply("shr", cast(line[0], INT32) * multiplier + bias, shift)), INT8)


def _is_constant(expr: Expr) -> bool:
    is_plain = not any(isinstance(part, Guard | Reduce) for part in walk(expr))
    return is_plain and all(buffer.data is not None for buffer in expr.buffers)


def _line(expr: Expr, channel: Index) -> tuple[Expr, Array, Array] | None:
    """The expression as `level * slope + offset`."""
    source = per_tensor(expr, "dequantize")
    if source and source.operand.dtype == INT8 and not _is_constant(expr):
        return source.operand, np.asarray(source.scale), np.asarray(-source.scale * source.zero_point)
    if not isinstance(expr, Apply) or len(expr.operands) != 2:
        return None
    is_first = _is_constant(expr.operands[1])
    inner, other = expr.operands if is_first else expr.operands[::-1]
    line = _line(inner, channel) if _is_constant(other) else None
    if line is None:
        return None
    (level, slope, offset), values = line, Evaluator().tabulate([channel], other).astype(DOUBLE)
    changed = line_after(expr.operation, slope, offset, values, is_first=is_first)
    return (level, *changed) if changed else None
