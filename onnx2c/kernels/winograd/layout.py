"""Where a Winograd convolution keeps things.

The patch is [position][pair of channels][square], and the products follow it in scratch as [position][square][channel].
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from onnx2c.ir.dtypes import INT16, INT32
from onnx2c.kernels.convolution import ConvShape
from onnx2c.kernels.isa.thumb2 import shared_slots
from onnx2c.kernels.weights import Layout

POSITIONS = 16

# The stack slots, which the main function and its subroutines share.
(
    OUT,
    SECOND_ROW,  # the distance to it; 0 in a band of one row, where the first row then overwrites it
    WEIGHTS,
    WEIGHTS_LIMIT,
    PATCH,
    SQUARE,  # the start of the square's words in the patch
    PRODUCTS,
    PRODUCTS_LIMIT,
    ROUNDING,
    COLUMN,
    TILES,
    COUNTER,
    *ROWS,
) = shared_slots(16)
FRAME_BYTES = 68


@dataclass(frozen=True)
class WinogradTile:
    shape: ConvShape
    squares: int
    channels: int
    unroll: int

    @property
    def steps(self) -> int:
        return (self.shape.channels + 1) // 2

    @property
    def sums(self) -> int:
        return self.squares * self.channels

    @property
    def position_bytes(self) -> int:
        return 4 * self.steps * self.squares

    @cached_property
    def layout(self) -> Layout:
        each = INT32, [self.channels]
        return Layout(weights=(INT16, [POSITIONS * self.steps, self.channels, 2]), bias=each, multipliers=each)
