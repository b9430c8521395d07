"""Real scales as integer multipliers and shifts. They are chosen once, whatever the CPU."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from onnx2c.ir.dtypes import FLOAT, INT8, INT32, Array, DType, limits
from onnx2c.ir.layers import Requantization
from onnx2c.ir.operations import compute
from onnx2c.ir.scalar import Const, Expr, operands_of

_MOST_SHIFT = 22  # so that the zero point, shifted, fits in 32 bits beside the product
# The shift is written into a kernel's code, so layers that have the same one can share that. With this one, a
# multiplier's rounding moves even a sum of 2**31 by only a 64th of a step.
_USUAL_SHIFT = 4


class Quantized(NamedTuple):
    """The operands of a quantize or a dequantize with one scale and zero point."""

    operand: Expr
    scale: float
    zero_point: int
    dtype: DType = INT8  # of the levels

    @property
    def reach(self) -> int:
        """The greatest distance of a level from the zero point."""
        return max(abs(end - self.zero_point) for end in limits(self.dtype))

    def level(self, value: float) -> int:
        """The level that a real value is quantised to."""
        operands = np.asarray(value, FLOAT), np.asarray(self.scale, FLOAT), np.asarray(self.zero_point, self.dtype)
        return int(compute("quantize", self.dtype, *operands))


def per_tensor(expr: Expr, operation: str) -> Quantized | None:
    operands = operands_of(expr, operation)
    if not operands or not isinstance(operands[1], Const) or not isinstance(operands[2], Const):
        return None
    scale = float(operands[1].value)
    dtype = expr.dtype if operation == "quantize" else operands[0].dtype
    return Quantized(operands[0], scale, int(operands[2].value), dtype) if 0 < scale < math.inf else None


def requantization(ratios: Array, zero_point: int, sum_bound: int) -> Requantization | None:
    """Multiply sums of at most `sum_bound` by `ratios`. None if that cannot be done in 32 bits.

    One shift serves all channels. A small ratio then has few bits, but its error stays under an eighth of a step.
    """
    if not np.all(np.isfinite(ratios) & (ratios >= 0)):
        return None
    wanted = -2 - math.frexp(float(ratios.max()))[1]
    shift, left = min(max(wanted, 1), _USUAL_SHIFT), max(1 - wanted, 0)
    if sum_bound << left >= 2**31:
        return None
    multipliers = np.minimum(np.rint(np.ldexp(ratios, 32 + shift - left)), 2**30 - 1).astype(INT32)
    return Requantization(multipliers, shift, left, zero_point)


def sum_of_two(ratios: tuple[float, float], offset: float) -> tuple[tuple[int, int], int, int] | None:
    """Multipliers, a bias and a shift for `round(a * ratios[0] + b * ratios[1] + offset)` on int8.

    They use all 32 bits. With 15, which SIMD would like, enough roundings flip to move a ResNet's scores by 40 steps.
    """
    reach = 128 * sum(map(abs, ratios)) + abs(offset) + 2
    shift = min(31 - math.frexp(reach)[1], _MOST_SHIFT)
    if shift < 12:
        return None
    first, second = (round(math.ldexp(ratio, shift)) for ratio in ratios)
    return (first, second), round(math.ldexp(offset + 0.5, shift)), shift
