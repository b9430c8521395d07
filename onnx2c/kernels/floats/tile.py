"""The inner function of a float convolution, which sums a few pixels by a few channels in registers:

    void tile(const float *const *table, float *out, int32_t tiles, weights...)

The window of pixel `p` is `runs` runs of `depth` neighbouring floats, which start at `table[p * runs + run]`. The
function computes every channel of `tiles` tiles, one after the other.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import Conv
from onnx2c.kernels.geometry import groups_of
from onnx2c.kernels.kernel import Unit


@dataclass(frozen=True)
class Epilogue:
    """How the weights are stored, and so what turns a sum into a result."""

    weight_bytes: int  # 4 for floats; integers have scales
    low: float
    high: float

    @classmethod
    def of(cls, layer: Conv) -> Epilogue:
        return cls(layer.weights.itemsize, float(layer.low), float(layer.high))

    @property
    def is_scaled(self) -> bool:
        return self.weight_bytes < 4

    @property
    def bounds(self) -> list[tuple[float, bool]]:
        """Each finite bound, and whether it is the lower one."""
        return [(bound, is_low) for bound, is_low in ((self.low, True), (self.high, False)) if np.isfinite(bound)]


@dataclass(frozen=True)
class Tile:
    pixels: int
    block: int  # the channels that are summed together
    runs: int
    depth: int
    groups: int  # each reads `depth` floats further along every run
    filters: int  # of a group
    step: int  # the floats from one pixel's runs to the next one's; if 0, the next tile has its own rows of the table
    epilogue: Epilogue
    is_depthwise: bool  # then it has one group, and each filter reads its own float of a run
    is_rolled: bool = False

    @property
    def channels(self) -> int:
        return self.groups * self.filters

    @property
    def walked(self) -> int:
        """How far the reads move along every run, from a tile's first block to beyond its last."""
        return self.filters if self.is_depthwise else self.groups * self.depth if self.groups > 1 else 0

    @property
    def blocks(self) -> list[tuple[int, int]]:
        """The sizes of a group's blocks, and how many there are of each."""
        return groups_of(self.block, self.filters)


@dataclass(frozen=True)
class Function:
    define: Callable[[Unit], str]
    code_bytes: int
    stack_bytes: int


class Engine(Hashable, Protocol):
    """Writes tiles for one kind of CPU."""

    name: str

    @property
    def requires(self) -> str: ...

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        """The blocks that fit in registers beside this many pixels, best first; none if those are too many."""

    def cycles(self, tile: Tile) -> float:
        """For one tile, with all its channels."""

    def function(self, tile: Tile) -> Function: ...

    def store_weights(self, unit: Unit, layer: Conv, block: int) -> str:
        """Returns the last arguments of a call to the function."""


def filters_together(layer: Conv) -> int:
    """How many neighbouring filters may share a block."""
    return layer.out_channels if layer.is_depthwise else layer.out_channels // layer.groups


def weight_blocks(layer: Conv, block: int) -> Iterator[tuple[slice, Array]]:
    """In the order of their use: the channels of each block, and its weights as [taps and depth, channels]."""
    filters = filters_together(layer)
    for group in range(0, layer.out_channels, filters):
        for first in range(0, filters, block):
            channels = slice(group + first, group + min(first + block, filters))
            yield channels, layer.weights[channels].reshape(-1, layer.weights[0].size).T


def constant_bytes(layer: Conv) -> int:
    return layer.weights.nbytes + layer.bias.nbytes * (1 if layer.scales is None else 2)
