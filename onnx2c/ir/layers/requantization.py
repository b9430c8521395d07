"""From integer sums to the next scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.ir.operations import high32


@dataclass(frozen=True, eq=False)
class Requantization:
    """From an int32 sum to int8 or int16, rounding once, with the same bits on every CPU:

        y = (high32((sum << left) * multiplier) + (1 << (shift - 1)) + (zero_point << shift)) >> shift

    and then the layer's clamp. `sum << left` is proved to fit in 32 bits. `left` is 0 in nearly every real layer.
    """

    multipliers: Array  # int32, less than 2**30 in magnitude
    shift: int  # 1..22
    left: int
    zero_point: int

    @property
    def rounding(self) -> int:
        """The constant that is added before the shift."""
        return (1 << (self.shift - 1)) + (self.zero_point << self.shift)

    def apply(self, sums: Array, multipliers: Array) -> Array:
        return np.asarray((high32(sums << self.left, multipliers) + self.rounding) >> self.shift)
