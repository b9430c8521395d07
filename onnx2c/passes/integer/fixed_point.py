"""Real scales as integer multipliers and shifts. They are chosen once, whatever the CPU."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple, TypeVar

import numpy as np

from onnx2c.ir.algebra import cast, const
from onnx2c.ir.dtypes import FLOAT, INT8, INT32, Array, DType, limits
from onnx2c.ir.layers import Layer, Requantization
from onnx2c.ir.nodes import Origin
from onnx2c.ir.operations import compute
from onnx2c.ir.replaceable import MAY_OVERFLOW, assume, reads_replaceable, value_of
from onnx2c.ir.scalar import Expr, operands_of

_Layer = TypeVar("_Layer", bound=Layer)
_MOST_SHIFT = 22  # so that the zero point, shifted, fits in 32 bits beside the product
# The shift is written into a kernel's code, so layers that have the same one can share that. With this one, a
# multiplier's rounding moves even a sum of 2**31 by only a 64th of a step.
_USUAL_SHIFT = 4
FAR_APART = "its scales are too far apart for 32 bits. Calibrate the model on typical inputs"


class Quantized(NamedTuple):
    """The operands of a quantize or a dequantize with one scale and zero point."""

    operand: Expr
    scale: float
    zero_point: int
    dtype: DType = INT8  # of the levels
    parameters: tuple[Expr, Expr] | None = None  # the scale and the zero point, if a weights file may replace them

    @property
    def as_operands(self) -> tuple[Expr, Expr]:
        """The scale and the zero point."""
        return self.parameters or (const(self.scale, FLOAT), const(self.zero_point, self.dtype))

    @property
    def wide_zero_point(self) -> Expr:
        return cast(self.parameters[1], INT32) if self.parameters else const(self.zero_point, INT32)

    @property
    def reach(self) -> int:
        """The greatest distance of a level from the zero point."""
        low, high = limits(self.dtype)
        return high - low if self.parameters else max(self.zero_point - low, high - self.zero_point)

    def level(self, value: float) -> int:
        """The level that a real value is quantised to."""
        operands = np.asarray(value, FLOAT), np.asarray(self.scale, FLOAT), np.asarray(self.zero_point, self.dtype)
        return int(compute("quantize", self.dtype, *operands))


def per_tensor(expr: Expr, operation: str) -> Quantized | None:
    operands = operands_of(expr, operation)
    if not operands or (scale := value_of(operands[1])) is None or (zero_point := value_of(operands[2])) is None:
        return None
    dtype = expr.dtype if operation == "quantize" else operands[0].dtype
    parameters = (operands[1], operands[2]) if reads_replaceable(*operands[1:]) else None
    return Quantized(operands[0], float(scale), int(zero_point), dtype, parameters) if 0 < scale < math.inf else None


def requantization(ratios: Array, zero_point: int, sum_bound: int) -> Requantization | None:
    """Multiply sums of at most `sum_bound` by `ratios`. None if that cannot be done in 32 bits.

    One shift serves all channels. A small ratio then has few bits, but its error stays under an eighth of a step.
    """
    if not np.all(np.isfinite(ratios) & (ratios >= 0)):
        return None
    rule = _rule(ratios, zero_point, _USUAL_SHIFT)
    return rule if sum_bound << rule.left < 2**31 else None


def replaceable_requantization(ratios: Array, zero_point: int, sum_bound: int, origin: Origin) -> Requantization:
    """With the one shift that serves any ratios."""
    rule = _rule(ratios, zero_point, 1)
    assume(sum_bound << rule.left < 2**31, origin, MAY_OVERFLOW)
    return rule


def _rule(ratios: Array, zero_point: int, most_shift: int) -> Requantization:
    wanted = -2 - math.frexp(float(ratios.max()))[1]
    shift, left = min(max(wanted, 1), most_shift), max(1 - wanted, 0)
    multipliers = np.minimum(np.rint(np.ldexp(ratios, 32 + shift - left)), 2**30 - 1).astype(INT32)
    return Requantization(multipliers, shift, left, zero_point)


def allows(layer: Layer, holds: object, fault: str) -> bool:
    """Values that rule out the integer form leave a layer in float, unless other values must give the same code."""
    if layer.is_replaceable:
        assume(holds, layer.origin, fault)
    return layer.is_replaceable or bool(holds)


def with_late_clamp(layer: _Layer) -> _Layer:
    low, high = limits(layer.result.dtype)
    return dataclasses.replace(layer, low=low, high=high, late_clamp=(int(layer.low), int(layer.high)))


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
