"""See a float expression as a linear function of integers, which fixed point can then compute."""

from __future__ import annotations

import math

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, clip
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.ranges import value_range
from onnx2c.ir.scalar import Const, Expr, Reduce, Size, operands_of
from onnx2c.passes.affine import Affine, affine_form
from onnx2c.passes.fixed_point import per_tensor

_FRACTION = 2**12


def linear_form(expr: Expr) -> Affine | None:
    """Each term is an integer expression, and has one scale."""
    return affine_form(expr, of_integers)


def of_levels(expr: Expr) -> Affine | None:
    levels = per_tensor(expr, "dequantize")
    return Affine.of(levels.operand, levels.scale, -levels.scale * levels.zero_point) if levels else None


def of_integers(expr: Expr) -> Affine | None:
    if isinstance(expr, Reduce):
        return _of_sum(expr)
    quotient = operands_of(expr, "div")
    if quotient and (count := operands_of(quotient[1], "cast")) and isinstance(count[0], Size):
        return _of_mean(quotient[0], count[0].dim)
    sides = [side for factor in operands_of(expr, "mul") if (side := per_tensor(factor, "dequantize"))]
    if len(sides) == 2 and math.prod(side.reach for side in sides) < 2**31:
        left, right = (cast(side.operand, INT32) - side.zero_point for side in sides)
        return Affine.of(left * right, sides[0].scale * sides[1].scale)
    return of_levels(expr)


def _of_sum(total: Reduce) -> Affine | None:
    form = linear_form(total.body) if total.operation == "add" else None
    if form is None or len(form.scales) != 1 or form.is_clamped:
        return None
    ((term, factor),) = form.scales.items()
    count = dims.product(index.extent for index in total.indices)
    zero_point = float(-form.offset / factor) if factor else math.inf
    if not abs(zero_point) < 2**16 or abs(zero_point - round(zero_point)) > 1e-9:
        return None
    if (max(map(abs, value_range(term))) + abs(zero_point)) * dims.upper(count) >= 2**31:
        return None
    return Affine.of(algebra.reduction("add", total.indices, cast(term, INT32) - round(zero_point)), float(factor))


def _of_mean(total: Expr, count: Dim) -> Affine | None:
    """A sum over a count that is known only at run time. The quotient keeps `_FRACTION` parts of a level."""
    levels = operands_of(total, "dequantize")
    if levels and isinstance(levels[1], Const) and isinstance(levels[2], Size):  # of a ChannelSum
        form: Affine | None = Affine.of(levels[0] - levels[2], float(levels[1].value))
    else:
        form = linear_form(total) if isinstance(total, Reduce) else of_levels(total)
    if form is None or form.offset or not 0 < dims.lower(count) <= dims.upper(count) < 2**31 // _FRACTION:
        return None
    ((term, factor),) = form.scales.items()
    whole, rest = (algebra.apply(operation, cast(term, INT32), count) for operation in ("div", "rem"))
    most = 2**30 // _FRACTION  # a mean beyond this saturates at any ratio that fixed point takes
    mean = clip(whole, -most, most) * _FRACTION + rest * _FRACTION / count
    return Affine.of(mean, float(factor) / _FRACTION)
