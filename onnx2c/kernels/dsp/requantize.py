"""From int32 sums to int8 results."""

from __future__ import annotations

from dataclasses import dataclass

from onnx2c.ir.layers import Requantization
from onnx2c.kernels.dsp.assembly import Function, registers_except
from onnx2c.kernels.dsp.block import Block, Operand, Value, scheduled

CLAMP_UNROLL = 4


def saturate(block: Block, value: Operand, shift: int) -> Value:
    return block.compute("ssat", "#8", value, suffix=f"asr #{shift}")


@dataclass(frozen=True)
class Scaling:
    """What a layer's requantisation puts into its code."""

    shift: int
    left: int
    rounding: int

    @classmethod
    def of(cls, requantization: Requantization) -> Scaling:
        return cls(requantization.shift, requantization.left, requantization.rounding)

    def times_256(self) -> Scaling:
        """For sums that are 256 times too great. The bits are the same, since a floor of a floor is one floor."""
        return Scaling(self.shift + 8, self.left, self.rounding << 8)

    def apply(self, block: Block, total: Operand, multiplier: Operand, rounding: Operand) -> Value:
        if self.left:
            total = block.compute("lsl", total, f"#{self.left}")
        return saturate(block, block.compute("smmla", total, multiplier, rounding), self.shift)


def clamp_function(size: int, low: int, high: int) -> Function:
    """`f(row)` clamps `size` bytes in place. Kernels only saturate, which in most layers is the activation too."""
    row, lows, highs, counter = "r0", "r1", "r2", "r3"
    code = Function()
    code.set(lows, low % 256 * 0x01010101)
    code.set(highs, high % 256 * 0x01010101)

    def clamp(count: int, width: int = 4) -> None:
        kind = "b" if width == 1 else ""
        with scheduled(code, registers_except(row, lows, highs, counter)) as block:
            for offset in range(0, count * width, width):
                value = block.load(row, offset, f"ldr{kind}")
                value = block.maximum(value, lows) if low > -128 else value
                value = block.minimum(value, highs) if high < 127 else value
                block.store(value, row, offset, f"str{kind}")
        code.add(row, count * width)

    code.unrolled(size // 4, CLAMP_UNROLL, counter, clamp)
    clamp(size % 4, width=1)
    code.leave()
    return code
