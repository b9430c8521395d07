"""See a float expression as a linear function of integers, which fixed point can then compute."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, clip
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.ranges import value_range
from onnx2c.ir.replaceable import reads_replaceable, value_of
from onnx2c.ir.scalar import Expr, Reduce, Size, operands_of
from onnx2c.passes.integer.fixed_point import Quantized, per_tensor
from onnx2c.passes.patterns.affine import Affine, affine_form

_FRACTION = 2**12


def linear_form(expr: Expr) -> Affine | None:
    """Each term is an integer expression, and has one scale."""
    return affine_form(expr, of_integers)


def of_levels(expr: Expr) -> Affine | None:
    levels = per_tensor(expr, "dequantize")
    if levels is None:
        return None
    form = Affine.of(levels.operand, levels.scale, -levels.scale * levels.zero_point)
    return form._replace(is_replaceable=bool(levels.parameters))


def of_integers(expr: Expr) -> Affine | None:
    if isinstance(expr, Reduce):
        return _of_sum(expr)
    quotient = operands_of(expr, "div")
    if quotient and (count := operands_of(quotient[1], "cast")) and isinstance(count[0], Size):
        return _of_mean(quotient[0], count[0].dim)
    sides = [side for factor in operands_of(expr, "mul") if (side := per_tensor(factor, "dequantize"))]
    if len(sides) == 2 and math.prod(side.reach for side in sides) < 2**31:
        return _centred(sides)
    return of_levels(expr)


def _centred(factors: Sequence[Quantized]) -> Affine:
    """Their product, with the zero points taken out in integers."""
    term = functools.reduce(operator.mul, (cast(each.operand, INT32) - each.wide_zero_point for each in factors))
    form = Affine.of(term, math.prod(each.scale for each in factors))
    return form._replace(is_replaceable=any(each.parameters for each in factors))


def _of_sum(total: Reduce) -> Affine | None:
    form = linear_form(total.body) if total.operation == "add" else None
    if form is None or len(form.scales) != 1 or form.is_clamped:
        return None
    ((term, factor),) = form.scales.items()
    count = dims.product(index.extent for index in total.indices)
    if form.is_replaceable:
        return _of_replaceable_sum(total, form, count)
    zero_point = float(-form.offset / factor) if factor else math.inf
    if not abs(zero_point) < 2**16 or abs(zero_point - round(zero_point)) > 1e-9:
        return None
    if (max(map(abs, value_range(term))) + abs(zero_point)) * dims.upper(count) >= 2**31:
        return None
    return Affine.of(algebra.reduction("add", total.indices, cast(term, INT32) - round(zero_point)), float(factor))


def _of_replaceable_sum(total: Reduce, form: Affine, count: Dim) -> Affine | None:
    if levels := per_tensor(total.body, "dequantize"):
        form = _centred([levels])
    elif not isinstance(count, int):  # only an offset of zero is sure to add up to a constant
        return None
    ((term, factor),), count = form.scales.items(), dims.upper(count)
    if max(map(abs, value_range(term))) * count >= 2**31:
        return None
    summed = algebra.reduction("add", total.indices, cast(term, INT32))
    return form._replace(scales={summed: factor}, offset=form.offset * count)


def _of_mean(total: Expr, count: Dim) -> Affine | None:
    """A sum over a count that is known only at run time. The quotient keeps `_FRACTION` parts of a level."""
    levels = operands_of(total, "dequantize")
    if levels and levels[0].dtype == INT32 and (scale := value_of(levels[1])) is not None:  # of a ChannelSum
        form: Affine | None = Affine.of(levels[0] - levels[2], float(scale))
    elif reads_replaceable(total):
        form = _of_sum(total) if isinstance(total, Reduce) and per_tensor(total.body, "dequantize") else None
    else:
        form = linear_form(total) if isinstance(total, Reduce) else of_levels(total)
    if form is None or form.offset or not 0 < dims.lower(count) <= dims.upper(count) < 2**31 // _FRACTION:
        return None
    ((term, factor),) = form.scales.items()
    whole, rest = (algebra.apply(operation, cast(term, INT32), count) for operation in ("div", "rem"))
    most = 2**30 // _FRACTION  # a mean beyond this saturates at any ratio that fixed point takes
    mean = clip(whole, -most, most) * _FRACTION + rest * _FRACTION / count
    return Affine.of(mean, float(factor) / _FRACTION)._replace(is_replaceable=reads_replaceable(total))
