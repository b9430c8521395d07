"""How an integer layer turns sums into results, as far as that is written into code."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnx2c.ir.dtypes import INT32, DType, limits
from onnx2c.ir.layers import Layer, Requantization
from onnx2c.kernels.settings import FACTOR, ROUNDING, Setting


@dataclass(frozen=True)
class Scaling:
    """The fields are those of a `Requantization`, and the layer's clamp. An int32 result is the sum, shifted.

    If it `is_replaceable`, `left` and `zero_point` are not known here: code reads `settings` for them.
    """

    dtype: DType
    low: int
    high: int
    shift: int = 0
    left: int = 0
    zero_point: int = 0
    is_replaceable: bool = False

    @classmethod
    def of(cls, layer: Layer, rule: Requantization | None) -> Scaling:
        least, most = limits(layer.result.dtype)
        plain = cls(layer.result.dtype, int(max(layer.low, least)), int(min(layer.high, most)))
        return plain.under(rule, layer.is_replaceable) if rule else plain

    def under(self, rule: Requantization, is_replaceable: bool) -> Scaling:
        if is_replaceable:
            return replace(self, shift=rule.shift, is_replaceable=True)
        return replace(self, shift=rule.shift, left=rule.left, zero_point=rule.zero_point)

    @property
    def settings(self) -> list[Setting]:
        return [ROUNDING, FACTOR] * self.is_replaceable

    @property
    def is_raw(self) -> bool:
        return self.dtype == INT32

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def rounding(self) -> int | Setting:
        return ROUNDING if self.is_replaceable else (1 << self.shift >> 1) + (self.zero_point << self.shift)

    @property
    def bounds(self) -> list[tuple[int, bool]]:
        """Each end of the clamp that lies within the type, and whether it is the lower one."""
        least, most = limits(self.dtype)
        return [(self.low, True)] * (self.low > least) + [(self.high, False)] * (self.high < most)

    def for_sums_shifted(self, bits: int) -> Scaling:
        """For sums that are `2**bits` times too great. The results are equal, since a floor of a floor is one floor."""
        return replace(self, shift=self.shift + bits)
