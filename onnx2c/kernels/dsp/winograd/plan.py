"""The layout of a Winograd convolution.

The patch is [position][pair of channels][square], and the products follow it in scratch as [position][square][channel].
A block of output channels has the weights [position][pair of channels][channel], then its biases and its multipliers.
"""

from __future__ import annotations

from dataclasses import dataclass

from onnx2c.kernels.dsp.requantize import Scaling

POSITIONS = 16


@dataclass(frozen=True)
class Plan:
    width: int
    out_width: int
    before: int
    channels: int
    out_channels: int
    padding: int
    scaling: Scaling
    squares: int
    block_channels: int
    unroll: int

    @property
    def steps(self) -> int:
        return (self.channels + 1) // 2

    @property
    def sums(self) -> int:
        return self.squares * self.block_channels

    @property
    def position_bytes(self) -> int:
        return 4 * self.steps * self.squares

    @property
    def block_bytes(self) -> int:
        return 4 * self.block_channels * (POSITIONS * self.steps + 2)
