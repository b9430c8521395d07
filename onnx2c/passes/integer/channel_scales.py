"""An int8 value times a constant for each channel, plus another, in fixed point: a PRelu or a lone normalisation."""

from __future__ import annotations

import math

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, clip
from onnx2c.ir.dtypes import INT8, INT32
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import constant_view
from onnx2c.passes.integer.fixed_point import Quantized
from onnx2c.passes.integer.linear_forms import of_levels
from onnx2c.passes.patterns.affine import affine_form, channel_of

_LEAST_SHIFT = 12  # the multipliers' rounding then moves a result by at most a 64th of a step


def scaled_by_channel(target: Quantized) -> Expr | None:
    """The level of `target.operand`, if that is such a function."""
    if (channel := channel_of(target.operand)) is None:
        return None
    form = affine_form(target.operand, of_levels, channel)
    if form is None or [term.dtype for term in form.scales] != [INT8]:
        return None
    ((level, slope),) = form.scales.items()
    with np.errstate(all="ignore"):
        ratios, offsets = (
            np.broadcast_to(values / target.scale, dims.upper(channel.extent)) for values in (slope, form.offset)
        )
        reach = float(np.max(128 * abs(ratios) + abs(offsets))) + 130
    shift = 31 - math.frexp(reach)[1]
    if not math.isfinite(reach) or shift < _LEAST_SHIFT:
        return None
    multiplier, bias = (
        algebra.load(constant_view(np.rint(np.ldexp(values, shift)).astype(INT32)).buffer, channel)
        for values in (ratios, offsets + target.zero_point + 0.5)
    )
    scaled = cast(apply("saturate8", apply("shr", cast(level, INT32) * multiplier + bias, shift)), INT8)
    return clip(scaled, target.level(form.low), target.level(form.high))
