"""The inner function of a float convolution, which sums a few pixels by a few channels in registers:

    void tile(const float *const *table, float *out, int32_t tiles, weights...)

The window of pixel `p` is `runs` runs of `depth` neighbouring floats, which start at `table[p * runs + run]`. The
function computes every channel of `tiles` tiles, one after the other.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from onnx2c.emit.function import Function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import FLOAT, Array, DType, is_half
from onnx2c.ir.layers import Conv
from onnx2c.kernels.tiling import cut, groups_of
from onnx2c.kernels.weights import Layout, Weights
from onnx2c.target.cpu import Cpu

TIMED_TILES = 8  # a function's cycles are those of so many


@dataclass(frozen=True)
class Epilogue:
    """How the weights are stored, and so what turns a sum into a result."""

    weights: DType  # all but float32 have scales
    low: float
    high: float

    @classmethod
    def of(cls, layer: Conv) -> Epilogue:
        return cls(layer.weights.dtype, float(layer.low), float(layer.high))

    @property
    def is_scaled(self) -> bool:
        return self.weights != FLOAT

    @property
    def bounds(self) -> list[tuple[float, bool]]:
        """Each finite bound, and whether it is the lower one."""
        return [(bound, is_low) for bound, is_low in ((self.low, True), (self.high, False)) if np.isfinite(bound)]

    def layout(self, products: int, channels: int) -> Layout:
        """This is the layout for assembly, which reads a block's record from end to end."""
        weights, each = (self.weights, [products, channels]), (FLOAT, [channels])
        return Layout(weights=weights, scales=each, bias=each) if self.is_scaled else Layout(bias=each, weights=weights)

    def gap(self, products: int, channels: int) -> int:
        """The bytes that are not read after the weights."""
        layout = self.layout(products, channels)
        return layout.offset("scales") - layout.offset("weights", products) if self.is_scaled else 0


@dataclass(frozen=True)
class FloatTile:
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


class Engine(Hashable, Protocol):
    """Writes tiles for one instruction set."""

    @property
    def name(self) -> str: ...

    @property
    def requires(self) -> str: ...

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        """The blocks that fit in registers beside this many pixels, best first; none if those are too many."""

    def effort(self, tile: FloatTile) -> float:
        """A quick measure by which tiles are ranked, so that only the best is written."""

    def function(self, tile: FloatTile) -> Function: ...

    def store_weights(self, unit: Unit, layer: Conv, block: int) -> str:
        """Returns the last arguments of a call to the function."""


def filters_together(layer: Conv) -> int:
    """How many neighbouring filters may share a block."""
    return layer.out_channels if layer.is_depthwise else layer.out_channels // layer.groups


def packing(layer: Conv, block: int) -> Weights:
    filters, epilogue, products = filters_together(layer), Epilogue.of(layer), layer.weights[0].size

    def values(channels: Array) -> dict[str, Array]:
        weights = layer.weights.reshape(-1, products)[channels].swapaxes(1, 2)
        return {"weights": weights, "bias": layer.bias[channels]} | (
            {} if layer.scales is None else {"scales": layer.scales[channels]}
        )

    return Weights(
        cut(filters, block), lambda size: epilogue.layout(products, size), values, layer.out_channels // filters
    )


def constant_bytes(layer: Conv) -> int:
    return layer.weights.nbytes + layer.bias.nbytes * (1 if layer.scales is None else 2)


def decoding_cycles(dtype: DType, cpu: Cpu) -> float:
    """What C takes to widen one weight of this type, where that is more than an instruction."""
    return cpu.cycles(alu=9, float_move=1, branch=1) if is_half(dtype) else 0


def decoding_bytes(dtype: DType) -> int:
    return 100 if is_half(dtype) else 0
