"""Fixed point for scales that a weights file may replace. Types alone choose the form; shifts are values too."""

from __future__ import annotations

import math

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, clip
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, INT8, INT32, Array, bits, limits
from onnx2c.ir.nodes import Origin
from onnx2c.ir.ranges import fits, value_range
from onnx2c.ir.replaceable import assume, replaceable
from onnx2c.ir.scalar import Expr, Reduce, operands_of
from onnx2c.passes.integer.fixed_point import FAR_APART, Quantized, replaceable_requantization
from onnx2c.passes.integer.wide_sums import as_term
from onnx2c.passes.patterns.affine import Affine, affine_form, channel_of

_MOST_SHIFT = 22
_LEAST_BYTE_SHIFT = 12  # the multipliers' rounding then moves a result by at most a 64th of a step for each term
_UNITS_PER_TERM = 16  # in a step, so that all the truncations together stay under an eighth of one
_WINDOW_SHIFT = 8
_MOST_NARROW_BITS = 20


def replaceable_sum(target: Quantized, origin: Origin) -> Expr | None:
    """The level of `target.operand`, if that is a weighted sum of integers. A weight may differ by channel."""
    channel = channel_of(target.operand) or 0
    form = affine_form(target.operand, as_term, channel)
    if form is None or not form.scales or not all(fits(*value_range(term), INT32) for term in form.scales):
        return None
    ratios, offset = in_steps(form, target, origin)
    (first, *others), is_int8 = form.scales, target.dtype == INT8
    if is_int8 and all(term.dtype == INT8 for term in form.scales):
        level = sum_of_bytes(ratios, offset, channel, origin)
    elif is_int8 and not others and _is_product(target.operand) and isinstance(first, Reduce):
        level = _requantized(first, ratios[first], target, origin)
    elif not others and _magnitude_bits(first) > _MOST_NARROW_BITS:
        level = _through_window(*ratios.popitem(), offset, target, channel, origin)
    else:
        level = _as_products(ratios, offset, channel, origin)
    low, high = (replaceable(target.level(end), target.dtype) for end in (form.low, form.high))
    level = cast(apply("saturate8", level) if is_int8 else clip(level, *limits(target.dtype)), target.dtype)
    level = level if form.low == -math.inf else algebra.maximum(level, low)
    return level if form.high == math.inf else algebra.minimum(level, high)


def sum_of_bytes(ratios: dict[Expr, Array], offset: Array, channel: Dim, origin: Origin) -> Expr:
    multipliers, bias, shift = byte_factors(list(ratios.values()), offset, origin)
    products = (term * _number(multiplier, channel) for term, multiplier in zip(ratios, multipliers, strict=True))
    return _shifted(sum(products, _number(bias, channel)), shift)


def byte_factors(ratios: list[Array], offset: Array, origin: Origin) -> tuple[list[Array], Array, int]:
    """Multipliers, a bias and a shift for a rounded sum of int8 values."""
    reach = float(np.max(128 * sum(map(abs, ratios)) + abs(offset))) + 2
    shift = _served(31 - math.frexp(reach)[1], _LEAST_BYTE_SHIFT, origin)
    return [_whole(np.ldexp(ratio, shift)) for ratio in ratios], _whole(np.ldexp(offset + 0.5, shift)), shift


def in_steps(form: Affine, target: Quantized, origin: Origin) -> tuple[dict[Expr, Array], Array]:
    """The weight of each term, widened, and the offset, in steps of the result."""
    with np.errstate(all="ignore"):
        ratios = {cast(term, INT32): np.asarray(scale / target.scale, DOUBLE) for term, scale in form.scales.items()}
        offset = np.asarray(form.offset / target.scale + target.zero_point, DOUBLE)
    is_finite = not np.isnan(offset).any() and all(np.isfinite(ratio).all() for ratio in ratios.values())
    assume(is_finite, origin, "one of its constants is not finite. Correct that")
    # An offset beyond this, such as a mask, saturates all the same.
    most = 2**17 + sum(abs(ratio) * max(map(abs, value_range(term))) for term, ratio in ratios.items())
    return ratios, np.asarray(np.clip(offset, -most, most))


def _is_product(real: Expr) -> bool:
    """Whether it is an element of a product of matrices and no more, so that it has no offset."""
    factors = operands_of(real.body, "mul") if isinstance(real, Reduce) else ()
    return bool(factors) and all(operands_of(factor, "dequantize") for factor in factors)


def _requantized(total: Reduce, ratio: Array, target: Quantized, origin: Origin) -> Expr:
    """In the form that `products.py` makes a layer of."""
    bound = max(map(abs, value_range(total.body))) * dims.upper(dims.product(index.extent for index in total.indices))
    rule = replaceable_requantization(ratio.reshape(1), target.zero_point, bound, origin)
    factor, multiplier, rounding = (replaceable(n, INT32) for n in (2**rule.left, rule.multipliers, rule.rounding))
    return apply("shr", apply("plus_high32", total * factor, multiplier, rounding), rule.shift)


def _through_window(term: Expr, ratio: Array, offset: Array, target: Quantized, channel: Dim, origin: Origin) -> Expr:
    """A term of 32 bits is first cut to the values that do not saturate, which leaves room to scale it up."""
    ratio, offset = np.broadcast_arrays(ratio, offset)
    assume(abs(ratio).max() < 2 ** (18 - bits(target.dtype)), origin, FAR_APART)
    ratio = np.where(ratio == 0, 2.0**-60, ratio)
    ends = [(end - offset) / ratio for end in limits(target.dtype)]
    low, high = _whole(np.floor(np.minimum(*ends))), _whole(np.ceil(np.maximum(*ends)))
    centre = _whole((low.astype(DOUBLE) + high) / 2)
    left = np.clip(np.frexp(ratio)[1] + 2 + _WINDOW_SHIFT, 0, 30)
    multiplier = np.minimum(np.ldexp(abs(ratio), 32 + _WINDOW_SHIFT - left), 2**30 - 1)
    start = np.ldexp(np.clip(centre * ratio + offset + 0.5, -(2**22), 2**22), _WINDOW_SHIFT)
    cut = clip(term, _number(low, channel), _number(high, channel)) - _number(centre, channel)
    scaled = cut * _number(np.ldexp(np.sign(ratio), left), channel)
    return apply(
        "shr", apply("plus_high32", scaled, _number(multiplier, channel), _number(start, channel)), _WINDOW_SHIFT
    )


def _as_products(ratios: dict[Expr, Array], offset: Array, channel: Dim, origin: Origin) -> Expr:
    """Each term is moved to the top of a word, with the sign of its ratio, and the high half of its product is kept."""
    free = {term: max(30 - _magnitude_bits(term), 0) for term in ratios}
    reach = abs(offset) + 2 + sum(abs(ratio) * max(map(abs, value_range(term))) for term, ratio in ratios.items())
    shifts = [free[term] - 2 - math.frexp(max(float(abs(ratio).max()), 2**-60))[1] for term, ratio in ratios.items()]
    least = (_UNITS_PER_TERM * len(ratios) - 1).bit_length()
    shift = _served(min(31 - math.frexp(float(np.max(reach)))[1], *shifts), least, origin)
    total = _number(np.ldexp(offset + 0.5, shift), channel)
    for term, ratio in ratios.items():
        multiplier = np.minimum(np.ldexp(abs(ratio), 32 + shift - free[term]), 2**30 - 1)
        factor = _number(np.ldexp(np.sign(ratio), free[term]), channel)
        total = apply("plus_high32", term * factor, _number(multiplier, channel), total)
    return _shifted(total, shift)


def _magnitude_bits(term: Expr) -> int:
    low, high = value_range(term)
    return max(high, -low - 1).bit_length()


def _served(shift: int, least: int, origin: Origin) -> int:
    assume(shift >= least, origin, FAR_APART)
    return min(max(shift, least), _MOST_SHIFT)


def _shifted(total: Expr, shift: int) -> Expr:
    return apply("shr", total, clip(replaceable(shift, INT32), 0, 31))


def _whole(values: Array) -> Array:
    return np.asarray(np.clip(np.rint(np.nan_to_num(values)), *limits(INT32)), INT32)


def _number(values: Array, channel: Dim) -> Expr:
    return replaceable(_whole(values), INT32, channel if np.size(values) > 1 else 0)
