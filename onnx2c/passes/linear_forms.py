"""See a float expression as a linear function of integers, which fixed point can then compute."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, clip
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT8, INT32
from onnx2c.ir.ranges import value_range
from onnx2c.ir.scalar import Apply, Const, Expr, Reduce, Size, operands_of
from onnx2c.passes.fixed_point import per_tensor

_FRACTION = 2**12


class Linear(NamedTuple):
    """`clamp(sum(term * factor) + offset, low, high)`, where each term is an integer expression."""

    terms: dict[Expr, float]
    offset: float
    low: float = -math.inf
    high: float = math.inf

    def scaled(self, factor: float) -> Linear:
        return Linear({term: f * factor for term, f in self.terms.items()}, self.offset * factor)


def linear_form(expr: Expr) -> Linear | None:
    if isinstance(expr, Const):
        return None if np.isnan(expr.value) else Linear({}, float(expr.value))
    if form := _of_levels(expr):
        return form
    if isinstance(expr, Reduce):
        return _of_sum(expr)
    if not isinstance(expr, Apply) or len(expr.operands) != 2:
        return None
    if expr.operation == "div" and (count := operands_of(expr.operands[1], "cast")) and isinstance(count[0], Size):
        return _of_mean(expr.operands[0], count[0].dim)
    first, second = (per_tensor(operand, "dequantize") for operand in expr.operands)
    if expr.operation == "mul" and first and second and first.operand.dtype == second.operand.dtype == INT8:
        left, right = (cast(side.operand, INT32) - side.zero_point for side in (first, second))
        return Linear({left * right: first.scale * second.scale}, 0.0)
    a, b = map(linear_form, expr.operands)
    if a is None or b is None:
        return None
    if not a.terms and expr.operation in ("min", "max", "mul"):
        a, b = b, a
    if expr.operation in ("min", "max") and not b.terms:
        low, high = (max(a.low, b.offset), a.high) if expr.operation == "max" else (a.low, min(a.high, b.offset))
        return a._replace(low=low, high=high) if low <= high else None
    if any((side.low, side.high) != (-math.inf, math.inf) for side in (a, b)):
        return None
    if expr.operation in ("add", "sub"):
        b = b.scaled(1 if expr.operation == "add" else -1)
        terms = {term: a.terms.get(term, 0) + b.terms.get(term, 0) for term in (*a.terms, *b.terms)}
        return Linear(terms, a.offset + b.offset)
    if expr.operation in ("mul", "div") and not b.terms and b.offset:
        return a.scaled(b.offset if expr.operation == "mul" else 1 / b.offset)
    return None


def _of_levels(expr: Expr) -> Linear | None:
    levels = per_tensor(expr, "dequantize")
    return Linear({levels.operand: levels.scale}, -levels.scale * levels.zero_point) if levels else None


def _of_sum(total: Reduce) -> Linear | None:
    form = linear_form(total.body) if total.operation == "add" else None
    if form is None or len(form.terms) != 1 or (form.low, form.high) != (-math.inf, math.inf):
        return None
    ((term, factor),) = form.terms.items()
    count = dims.product(index.extent for index in total.indices)
    zero_point = -form.offset / factor if factor else math.inf
    if not abs(zero_point) < 2**16 or abs(zero_point - round(zero_point)) > 1e-9:
        return None
    if (max(map(abs, value_range(term))) + abs(zero_point)) * dims.upper(count) >= 2**31:
        return None
    return Linear({algebra.reduction("add", total.indices, cast(term, INT32) - round(zero_point)): factor}, 0.0)


def _of_mean(total: Expr, count: Dim) -> Linear | None:
    """A sum over a count that is known only at run time. The quotient keeps `_FRACTION` parts of a level."""
    levels = operands_of(total, "dequantize")
    if levels and isinstance(levels[1], Const) and isinstance(levels[2], Size):  # of a ChannelSum
        form: Linear | None = Linear({levels[0] - levels[2]: float(levels[1].value)}, 0.0)
    else:
        form = linear_form(total) if isinstance(total, Reduce) else _of_levels(total)
    if form is None or form.offset or not 0 < dims.lower(count) <= dims.upper(count) < 2**31 // _FRACTION:
        return None
    ((term, factor),) = form.terms.items()
    whole, rest = (algebra.apply(operation, cast(term, INT32), count) for operation in ("div", "rem"))
    most = 2**30 // _FRACTION  # a mean beyond this saturates at any ratio that fixed point takes
    mean = clip(whole, -most, most) * _FRACTION + rest * _FRACTION / count
    return Linear({mean: factor / _FRACTION}, 0.0)
