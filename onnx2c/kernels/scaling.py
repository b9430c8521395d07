"""How an integer layer turns sums into results, as far as that is written into code."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnx2c.ir.dtypes import INT32, DType, limits
from onnx2c.ir.layers import Layer, Requantization
from onnx2c.kernels.settings import FACTOR, ROUNDING, Number, Setting, Settings, to_load


@dataclass(frozen=True)
class Scaling:
    """A `Requantization` and the layer's clamp. An int32 result is the sum, shifted.

    Any other is `(high32(sum * factor * multiplier) + rounding) >> shift`. The factor is a power of two.
    """

    dtype: DType
    low: int
    high: int
    shift: int = 0
    factor: Number = 1
    rounding: Number = 0  # half a step, and the zero point

    @classmethod
    def of(cls, layer: Layer, rule: Requantization | None) -> Scaling:
        least, most = limits(layer.result.dtype)
        plain = cls(layer.result.dtype, int(max(layer.low, least)), int(min(layer.high, most)))
        return plain.under(rule, Settings.of_rule(layer, rule)) if rule else plain

    def under(self, rule: Requantization, settings: Settings) -> Scaling:
        return replace(self, shift=rule.shift, factor=settings[FACTOR], rounding=settings[ROUNDING])

    @property
    def settings(self) -> list[Setting]:
        """The settings that code must load."""
        return to_load(self.rounding, self.factor)

    @property
    def is_raw(self) -> bool:
        return self.dtype == INT32

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def bounds(self) -> list[tuple[int, bool]]:
        """Each end of the clamp that lies within the type, and whether it is the lower one."""
        least, most = limits(self.dtype)
        ends = [(self.low, True)] if self.low > least else []
        return [*ends, (self.high, False)] if self.high < most else ends

    def for_sums_shifted(self, bits: int) -> Scaling:
        """For sums that are `2**bits` times too great. The results are equal, since a floor of a floor is one floor.

        A rounding that is loaded must be shifted by whoever loads it.
        """
        rounding = self.rounding << bits if isinstance(self.rounding, int) else self.rounding
        return replace(self, shift=self.shift + bits, rounding=rounding)
