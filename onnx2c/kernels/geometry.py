"""The shape of a convolution along a row, for kernels that fix it in their code."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from onnx2c.ir.dtypes import INT8, INT16, INT32, Array
from onnx2c.ir.layers import Conv, Layer, Requantization, Window


@dataclass(frozen=True)
class Span:
    """Neighbouring tiles of output pixels that meet the padding alike, so that one loop serves them."""

    tiles: int
    pixels: int  # in each tile
    inside: range  # the columns that are not padding, counted from the first one that a tile reads


@dataclass(frozen=True, eq=False)
class FixedConv:
    """A plain or depthwise convolution with int8 weights, whose widths are constants."""

    layer: Conv
    offsets: Array | None  # of a plain one whose weights had a zero point: see `in_bytes`
    requantization: Requantization
    width: int
    out_width: int
    before: int

    @classmethod
    def of(cls, layer: Layer) -> FixedConv | None:
        if not isinstance(layer, Conv) or layer.requantization is None:
            return None
        requantization = layer.requantization
        width, out_width, before = layer.source.shape[2], layer.result.shape[2], layer.columns.before
        if not (isinstance(width, int) and isinstance(out_width, int) and isinstance(before, int)):
            return None
        if not (width and out_width and layer.weights.size and (layer.groups == 1 or layer.is_depthwise)):
            return None
        weights, offsets = in_bytes(layer.weights)
        if offsets is not None and layer.is_depthwise:
            return None
        layer = replace(layer, weights=weights)
        if layer.columns.taps == 1:  # so that a dilation of 1 means that the taps are neighbours
            layer = replace(layer, columns=replace(layer.columns, dilation=1))
        return cls(layer, offsets, requantization, width, out_width, before)

    @property
    def depth(self) -> int:
        """The products in one sum."""
        return int(self.layer.weights[0].size)

    @property
    def weight_bytes(self) -> int:
        return int(self.layer.weights.size) + (8 if self.offsets is None else 12) * self.layer.out_channels

    @property
    def clamp(self) -> tuple[int, int]:
        return int(max(self.layer.low, -128)), int(min(self.layer.high, 127))

    @property
    def is_padded(self) -> bool:
        """Whether any window reaches beyond the ends of a row."""
        return self.before > 0 or self.columns_read(self.out_width) > self.width

    def filters(self) -> Array:
        """[out channels, depth], with the depth ordered by column tap, then row tap, then channel."""
        return self.layer.weights.transpose(0, 2, 1, 3).reshape(-1, self.depth)

    def columns_read(self, pixels: int) -> int:
        """From the first to the last column under neighbouring output pixels."""
        return (pixels - 1) * self.layer.columns.stride + self.layer.columns.span

    def spans(self, tile: int) -> list[Span]:
        return spans(self.layer.columns, self.before, self.width, self.out_width, tile)


def spans(window: Window, before: int, width: int, out_width: int, tile: int) -> list[Span]:
    """Cut an output row into tiles of `tile` pixels, of which the last may be narrower."""

    def tile_at(x: int) -> tuple[int, range]:
        pixels, first = min(tile, out_width - x), x * window.stride - before
        return pixels, range(max(-first, 0), min(width - first, (pixels - 1) * window.stride + window.span))

    tiles = map(tile_at, range(0, out_width, tile))
    return [Span(len(list(alike)), pixels, inside) for (pixels, inside), alike in groupby(tiles)]


def in_bytes(weights: Array) -> tuple[Array, Array | None]:
    """Weights with a zero point, as int8 and an int32 offset for each filter. Other weights stay, and have none.

    A sum of `x * (byte + offset)` is that of `x * byte`, plus the offset times that of `x`. A byte is -128, which
    slows some kernels, only in a filter that needs all 256 levels.
    """
    if weights.dtype != INT16:
        return weights, None
    offsets = weights.max(axis=(1, 2, 3)).astype(INT32) - 127
    return (weights - offsets[:, None, None, None]).astype(INT8), offsets


def groups_of(size: int, total: int) -> list[tuple[int, int]]:
    """Cut `total` into whole groups and a remainder: (size, how many) for each that there is."""
    return [(each, number) for each, number in ((size, total // size), (total % size, 1)) if each and number]


def padded(array: Array, multiple: int) -> Array:
    """With zeros after the last axis, up to a multiple."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % multiple)])


def words(values: Array) -> Array:
    """32-bit integers as bytes, to stand among weights."""
    return np.ascontiguousarray(values, "<i4").view(INT8)
