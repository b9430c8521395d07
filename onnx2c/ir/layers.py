"""The primitives that have kernels. Their tensors are [batch, rows, columns, channels], in float32 or int8.

A 1-D signal has one column, and so has the input of a dense layer. Channels are constants; the other extents may be
formulas.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnx2c.ir.dims import Dim, at_most, product, upper
from onnx2c.ir.dtypes import INT8, Array
from onnx2c.ir.nodes import Producer
from onnx2c.ir.views import View


@dataclass(frozen=True)
class Window:
    """Along one axis, output `o` reads the inputs `o * stride + tap * dilation - before` for each tap.

    Any of those that lie outside the input, on either side, are padding. `before` is not negative.
    """

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1


@dataclass(frozen=True, eq=False)
class Requantization:
    """From an int32 sum to int8, rounding once, with the same bits on every CPU:

        y = (high32((sum << left) * multiplier) + (1 << (shift - 1)) + (zero_point << shift)) >> shift

    and then the layer's clamp. `sum << left` is proved to fit in 32 bits. `left` is 0 in nearly every real layer.
    """

    multipliers: Array  # int32, in 0..2**30 - 1
    shift: int  # 1..22
    left: int
    zero_point: int

    @property
    def rounding(self) -> int:
        """The constant that is added before the shift."""
        return (1 << (self.shift - 1)) + (self.zero_point << self.shift)


@dataclass(frozen=True, eq=False)
class Layer(Producer):
    """Every result is clamped to `low..high`. For floats those may be infinite, and a NaN stays a NaN."""

    source: View
    low: float
    high: float

    @property
    def is_integer(self) -> bool:
        return self.source.dtype == INT8

    @property
    def channels(self) -> int:
        return upper(self.source.shape[-1])

    @property
    def out_channels(self) -> int:
        return upper(self.result.shape[-1])


def _pads_columns(layer: Conv | Pool) -> bool:
    """Whether a window may reach past either end of a row."""
    reach = (layer.result.shape[2] - 1) * layer.columns.stride + layer.columns.span
    return layer.columns.before != 0 or not at_most(reach, layer.source.shape[2])


@dataclass(frozen=True, eq=False)
class Conv(Layer):
    """`bias + sum(source * weights)` over a window, with `padding` as the value outside the source.

    - Float: float32 weights and bias. If the weights are integers, the sum is multiplied by `scales` before the bias
      is added; they stay integers in flash.
    - Integer: the input's zero point is `padding`, and is folded into the int32 bias already. The sum is proved to fit
      in 32 bits. Weights are int8, or int16 where they had a zero point, and then a channel's span at most 255.
    """

    weights: Array  # [out channels, row taps, column taps, channels of a group]
    bias: Array  # [out channels]
    rows: Window
    columns: Window
    padding: int = 0
    scales: Array | None = None  # float32 [out channels]
    requantization: Requantization | None = None  # a multiplier for each out channel

    pads_columns = property(_pads_columns)

    @property
    def groups(self) -> int:
        return int(self.channels // self.weights.shape[3])

    @property
    def is_depthwise(self) -> bool:
        """One filter for each channel, with no depth multiplier."""
        return self.groups == self.channels == self.out_channels > 1

    @property
    def macs(self) -> int:
        return upper(product(self.result.shape[:3])) * self.weights.size

    def sum_bound(self) -> int:
        """No partial or whole integer sum, with or without the bias, is greater in magnitude."""
        magnitudes = np.abs(self.weights.astype(np.int64)).reshape(len(self.weights), -1).sum(axis=1)
        return int((128 * magnitudes + np.abs(self.bias.astype(np.int64))).max())


@dataclass(frozen=True, eq=False)
class Pool(Layer):
    """The maximum or the mean of the taps that lie inside the source. Every window holds at least one.

    A mean that `counts_padding` divides by all the taps. An integer mean requantises the sum of `x - zero_point` with
    `multipliers[divisor - 1]`.
    """

    is_mean: bool
    rows: Window
    columns: Window
    counts_padding: bool = False
    zero_point: int = 0
    requantization: Requantization | None = None

    pads_columns = property(_pads_columns)


@dataclass(frozen=True, eq=False)
class ChannelSum(Layer):
    """The sum over rows and columns: [batch, 1, 1, channels], in float32, or in int32 for int8. It has no clamp.

    Its kernel is called for bands of input rows, and adds them to `out`, which the caller has cleared.
    """


@dataclass(frozen=True, eq=False)
class Add(Layer):
    """Two int8 tensors of one shape: `(source * multipliers[0] + other * multipliers[1] + bias) >> shift`."""

    other: View
    multipliers: tuple[int, int]  # of up to 24 bits; the sum is proved to fit in 32
    bias: int  # holds the zero points and the rounding
    shift: int  # 1..22


@dataclass(frozen=True, eq=False)
class Softmax(Layer):
    """Over the channels; there is one column.

    For int8, `e = exponentials[max - x]`, and `y = ((e * (steps // sum(e)) + 2**47) >> 48) + zero_point`.
    """

    exponentials: Array | None = None  # uint32; later entries are zero, and are left out
    steps: int = 0  # 2**48 / the output's scale
    zero_point: int = 0
