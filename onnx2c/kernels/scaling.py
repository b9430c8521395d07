"""How an integer layer turns sums into results, as far as that is written into code."""

from __future__ import annotations

from dataclasses import dataclass, replace

from onnx2c.ir.dtypes import INT32, DType, limits
from onnx2c.ir.layers import Layer, Requantization


@dataclass(frozen=True)
class Scaling:
    """The fields are those of a `Requantization`, and the layer's clamp. An int32 result is the sum, shifted."""

    dtype: DType
    low: int
    high: int
    shift: int = 0
    left: int = 0
    zero_point: int = 0

    @classmethod
    def of(cls, layer: Layer, rule: Requantization | None) -> Scaling:
        least, most = limits(layer.result.dtype)
        plain = cls(layer.result.dtype, int(max(layer.low, least)), int(min(layer.high, most)))
        return replace(plain, shift=rule.shift, left=rule.left, zero_point=rule.zero_point) if rule else plain

    @property
    def is_raw(self) -> bool:
        return self.dtype == INT32

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def rounding(self) -> int:
        return (1 << self.shift >> 1) + (self.zero_point << self.shift)

    @property
    def bounds(self) -> list[tuple[int, bool]]:
        """Each end of the clamp that lies within the type, and whether it is the lower one."""
        least, most = limits(self.dtype)
        return [(self.low, True)] * (self.low > least) + [(self.high, False)] * (self.high < most)

    def for_sums_shifted(self, bits: int) -> Scaling:
        """For sums that are `2**bits` times too great. The results are equal, since a floor of a floor is one floor."""
        return replace(self, shift=self.shift + bits)
