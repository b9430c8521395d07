"""Proved bounds on the values of integer expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from onnx2c.ir import dims
from onnx2c.ir.dtypes import BOOL, DType, is_integer, limits
from onnx2c.ir.infinite import is_infinite
from onnx2c.ir.scalar import Apply, Const, Expr, Guard, Load, Reduce, Select, Size

_LARGEST_COUNT = 2**31 - 1

# Operations whose extremes lie at the ends of their operands' ranges.
MONOTONIC: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "min": min,
    "max": max,
}


def fits(low: int, high: int, dtype: DType) -> bool:
    least, most = limits(dtype)
    if is_infinite(low) or is_infinite(high):
        # Models count positions in 32 or 64 bits, and do not mean them to wrap along an endless signal.
        low, high = (max(min(end, _LARGEST_COUNT), -_LARGEST_COUNT) if is_infinite(end) else end for end in (low, high))
    return least <= low and high <= most


def value_range(expr: Expr, depth: int = 8) -> tuple[int, int]:
    """Bounds of an integer or bool expression, looking `depth` levels into it."""
    whole = limits(expr.dtype)
    if isinstance(expr, Const):
        return int(expr.value), int(expr.value)
    if isinstance(expr, Size):
        return dims.bounds(expr.dim)
    if isinstance(expr, Load):
        return expr.buffer.integer_range
    if isinstance(expr, Reduce) and expr.operation in ("argmin", "argmax"):
        return expr.indices[0].bounds
    if not depth:
        return whole
    operands = _value_operands(expr)
    if not all(is_integer(operand.dtype) or operand.dtype == BOOL for operand in operands):
        return whole
    ranges = [value_range(operand, depth - 1) for operand in operands]
    ends = [end for bounds in ranges for end in bounds]
    if isinstance(expr, Reduce):
        is_never_empty = all(dims.lower(index.extent) > 0 for index in expr.indices)
        ends = ends if expr.operation in ("min", "max") and is_never_empty else list(whole)
    elif isinstance(expr, Apply) and expr.operation != "cast":
        combine = MONOTONIC.get(expr.operation)
        ends = [combine(a, b) for a in ranges[0] for b in ranges[1]] if combine else list(whole)
    return (min(ends), max(ends)) if fits(min(ends), max(ends), expr.dtype) else whole


def sum_range(expr: Expr) -> tuple[int, int]:
    """As `value_range`, but it also looks into a sum that is the whole expression."""
    if isinstance(expr, Reduce) and expr.operation == "add":
        count = dims.upper(dims.product(index.extent for index in expr.indices))
        low, high = value_range(expr.body)
        low, high = count * min(low, 0), count * max(high, 0)
        if fits(low, high, expr.dtype):
            return low, high
    return value_range(expr)


def _value_operands(expr: Expr) -> Sequence[Expr]:
    """The operands that the value is made of. A condition only chooses among them, so it is left out."""
    if isinstance(expr, Reduce):
        return (expr.body,)
    return expr.children[1:] if isinstance(expr, Select | Guard) else expr.children
