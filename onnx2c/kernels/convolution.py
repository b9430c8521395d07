"""An integer convolution as the generated kernels see it: a shape, which fixes their code, and its values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT32, Array, DType
from onnx2c.ir.layers import Conv, Layer, Window
from onnx2c.kernels.isa.scalar import Scalar
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import PADDING, Number, Setting, Settings, to_load
from onnx2c.kernels.tiling import Row, unpadded
from onnx2c.kernels.weights import Layout, Weights, stored_weights


@dataclass(frozen=True)
class ConvShape:
    """Code is written for one group, and called for each. A depthwise layer counts as one group of all its channels."""

    source: DType
    row: Row
    rows: Window
    channels: int  # that a group reads
    filters: int  # of a group
    groups: int
    padding: Number
    scaling: Scaling
    has_offsets: bool  # see `stored_weights`
    has_nibbles: bool  # whether two weights share a byte
    may_overflow: bool  # whether C must add as unsigned

    @property
    def settings(self) -> list[Setting]:
        """The settings that the kernel's code reads."""
        return self.scaling.settings + (to_load(self.padding) if self.row.is_padded else [])

    @property
    def pitch(self) -> int:
        """The elements from one input pixel to the next."""
        return self.groups * self.channels

    @property
    def out_pitch(self) -> int:
        return self.groups * self.filters

    @property
    def taps(self) -> int:
        return self.rows.taps * self.row.taps

    @property
    def depth(self) -> int:
        """The products in one sum, unless it is depthwise."""
        return self.taps * self.channels

    @property
    def is_aligned(self) -> bool:
        """Whether the channels of every pixel and group start on a word."""
        return self.channels * self.source.itemsize % 4 == 0

    @property
    def has_patches_in_place(self) -> bool:
        """Whether all that a pixel reads lies in one piece in the input."""
        is_seamless = self.row.dilation == 1 and (self.groups == 1 or self.row.taps == 1)
        return self.rows.taps == 1 and is_seamless and not self.row.is_padded

    def finishing_fields(self, channels: int) -> dict[str, tuple[DType, Sequence[int]]]:
        """The end of a block's record."""
        multipliers = 0 if self.scaling.is_raw else channels
        return {"offsets": (INT32, [channels * self.has_offsets]), "multipliers": (INT32, [multipliers])}


@dataclass(frozen=True, eq=False)
class FixedConv:
    """One whose rows have a constant width."""

    layer: Conv
    shape: ConvShape
    weights: Array  # int8, as the layer's are laid out
    offsets: Array

    @classmethod
    def of(cls, layer: Layer) -> FixedConv | None:
        if not (isinstance(layer, Conv) and layer.is_integer and layer.weights.size and (row := Row.of(layer))):
            return None
        groups, bits = (1, 8) if layer.is_depthwise else (layer.groups, layer.weight_bits)
        weights, offsets = stored_weights(layer.weights, bits)
        shape = ConvShape(
            layer.source.dtype,
            row,
            unpadded(layer.rows),
            layer.channels // groups,
            layer.out_channels // groups,
            groups,
            Settings.of(layer)[PADDING],
            Scaling.of(layer, layer.requantization),
            has_offsets=offsets is not None,
            has_nibbles=bits == 4,
            may_overflow=layer.may_overflow,
        )
        return cls(layer, shape, weights, np.zeros(len(weights), INT32) if offsets is None else offsets)

    @property
    def height(self) -> int:
        return upper(self.layer.result.shape[1])

    @cached_property
    def filters(self) -> Array:
        """[out channels, depth], with the depth ordered by column tap, then row tap, then channel."""
        return self.weights.transpose(0, 2, 1, 3).reshape(len(self.weights), -1)

    def multipliers_for(self, isa: type[Scalar] | None, channels: Array) -> dict[str, Array]:
        """The field, where the instruction set has a form of its own for it."""
        rule = self.layer.requantization
        return {"multipliers": isa.stored_multipliers(rule.multipliers[channels])} if isa and rule else {}

    def packing(
        self, blocks: Sequence[range], layout: Callable[[int], Layout], own: Callable[[Array], Mapping[str, Array]]
    ) -> Weights:
        """`own` gives the weights, and any of the other fields that the kernel stores in a form of its own."""
        return Weights(
            blocks, layout, lambda channels: {**self.channel_fields(channels), **own(channels)}, self.shape.groups
        )

    def channel_fields(self, channels: Array) -> dict[str, Array]:
        rule = self.layer.requantization
        fields = {"bias": self.layer.bias[channels], "offsets": self.offsets[channels]}
        return fields | ({"multipliers": rule.multipliers[channels]} if rule else {})
