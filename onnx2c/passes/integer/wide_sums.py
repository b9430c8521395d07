"""A weighted sum of integers of any width, in fixed point: what 16-bit levels and 32-bit sums need.

Each term is moved to the top of a word, and the high half of its product is kept. A weight may differ by channel.
"""

from __future__ import annotations

import math

import numpy as np

from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, cast, clip
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, INT32, Array, is_integer
from onnx2c.ir.ranges import fits, value_range
from onnx2c.ir.scalar import Expr, operands_of
from onnx2c.ir.views import constant_view
from onnx2c.passes.integer.fixed_point import Quantized
from onnx2c.passes.integer.linear_forms import of_integers
from onnx2c.passes.patterns.affine import Affine, affine_form, channel_of

_MOST_SHIFT = 22
_UNITS_PER_TERM = 16  # in a step, so that all the truncations together stay under an eighth of one


def wide_sum(target: Quantized) -> Expr | None:
    """The level of `target.operand`, if that is such a sum."""
    channel = channel_of(target.operand) or 0
    form = affine_form(target.operand, as_term, channel)
    if form is None or not form.scales or not all(fits(*value_range(term), INT32) for term in form.scales):
        return None
    with np.errstate(all="ignore"):
        ratios = {cast(term, INT32): np.asarray(scale / target.scale, DOUBLE) for term, scale in form.scales.items()}
        offset = np.asarray(form.offset / target.scale + target.zero_point, DOUBLE)
    if not all(np.isfinite(values).all() for values in (offset, *ratios.values())):
        return None
    level = _as_shifted(ratios, offset)
    level = _as_products(ratios, offset, channel) if level is None else level
    return None if level is None else cast(clip(level, target.level(form.low), target.level(form.high)), target.dtype)


def as_term(expr: Expr) -> Affine | None:
    operands = operands_of(expr, "cast")
    return Affine.of(operands[0]) if operands and is_integer(operands[0].dtype) else of_integers(expr)


def _as_shifted(ratios: dict[Expr, Array], offset: Array) -> Expr | None:
    """One term on the result's own scale, as after a MaxPool or a Reshape, needs no product."""
    (term, ratio), *others = ratios.items()
    whole = round(float(offset.flat[0]))
    is_plain = not others and np.all(ratio == 1) and np.all(abs(offset - whole) < 1e-6)
    low, high = value_range(term)
    return term + whole if is_plain and fits(low + whole, high + whole, INT32) else None


def _as_products(ratios: dict[Expr, Array], offset: Array, channel: Dim) -> Expr | None:
    terms: list[tuple[Expr, int, Array]] = []  # each with the bits that it leaves free, and a ratio that is positive
    reach = abs(offset) + 2
    for term, ratio in ratios.items():
        low, high = value_range(term)
        if np.any(ratio < 0):
            if np.any(ratio > 0) or not fits(-high, -low, INT32):
                return None
            term, ratio, low, high = -term, -ratio, -high, -low
        terms.append((term, min(31 - max(high, -low - 1).bit_length(), 30), ratio))
        reach = reach + ratio * max(high, -low)
    shifts = (free - 2 - math.frexp(float(ratio.max()))[1] for _, free, ratio in terms)
    shift = min(_MOST_SHIFT, 31 - math.frexp(float(reach.max()))[1], *shifts)
    if 2**shift < _UNITS_PER_TERM * len(terms):
        return None
    total = _by_channel(np.ldexp(offset + 0.5, shift), channel)
    for term, free, ratio in terms:
        multiplier = _by_channel(np.minimum(np.ldexp(ratio, 32 + shift - free), 2**30 - 1), channel)
        total = apply("plus_high32", term * 2**free, multiplier, total)
    return apply("shr", total, shift)


def _by_channel(values: Array, channel: Dim) -> Expr:
    whole = np.rint(values).astype(INT32).ravel()
    return (
        algebra.load(constant_view(whole).buffer, channel)
        if np.ptp(whole.astype(DOUBLE))
        else algebra.const(whole[0], INT32)
    )
