"""The layers in NumPy. For integers these are the very bits that every kernel must give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnx2c.ir.dims import Dim, upper
from onnx2c.ir.dtypes import DOUBLE, INT64, Array, extremes
from onnx2c.ir.layers import Add, ChannelSum, Conv, Layer, Pool, Requantization, Softmax
from onnx2c.ir.operations import high32


def evaluate_layer(layer: Layer, inputs: Sequence[Array], size: Callable[[Dim], int] = upper) -> Array:
    """`inputs` are the source, and for an Add the other operand, in their four dimensions."""
    x = inputs[0].astype(INT64 if layer.is_integer else DOUBLE)
    with np.errstate(all="ignore"):
        if isinstance(layer, ChannelSum):
            return np.asarray(x.sum(axis=(1, 2), keepdims=True), layer.result.dtype)
        if isinstance(layer, Conv):
            y = _convolve(layer, x, size)
        elif isinstance(layer, Pool):
            y = _pool(layer, x, size)
        elif isinstance(layer, Add):
            y = (x * layer.multipliers[0] + inputs[1].astype(INT64) * layer.multipliers[1] + layer.bias) >> layer.shift
        else:
            assert isinstance(layer, Softmax)
            y = _softmax(layer, x)
        return np.asarray(np.clip(y, layer.low, layer.high), layer.result.dtype)


def requantize(sums: Array, multipliers: Array, rule: Requantization) -> Array:
    return np.asarray((high32(sums << rule.left, multipliers) + rule.rounding) >> rule.shift)


def finish_convolution(layer: Conv, sums: Array) -> Array:
    """From sums without the bias, channels last, to results before the clamp."""
    if layer.requantization:
        return requantize(sums.astype(INT64) + layer.bias, layer.requantization.multipliers, layer.requantization)
    return np.asarray((sums if layer.scales is None else sums * layer.scales) + layer.bias)


def _taps(layer: Conv | Pool, x: Array, padding: float, size: Callable[[Dim], int]) -> Iterator[Array]:
    """For each tap in row-major order, what every output position reads there."""
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=padding)
    reach = []
    for axis, window in ((1, layer.rows), (2, layer.columns)):
        starts = np.arange(size(layer.result.shape[axis])) * window.stride - size(window.before)
        at = np.arange(window.taps)[:, None] * window.dilation + starts
        reach.append(np.where((at >= 0) & (at < x.shape[axis]), at, -1))
    for rows in reach[0]:
        for columns in reach[1]:
            yield padded[:, rows[:, None], columns]


def _convolve(layer: Conv, x: Array, size: Callable[[Dim], int]) -> Array:
    groups, depth = layer.groups, layer.weights.shape[3]
    weights = layer.weights.astype(DOUBLE).reshape(groups, layer.out_channels // groups, -1, depth)
    sums = np.zeros([size(extent) for extent in layer.result.shape])
    for tap, read in enumerate(_taps(layer, x.astype(DOUBLE), layer.padding, size)):
        grouped = read.reshape(-1, groups, depth).transpose(1, 0, 2) @ weights[:, :, tap].transpose(0, 2, 1)
        sums += grouped.transpose(1, 0, 2).reshape(sums.shape)
    return finish_convolution(layer, sums)


def _pool(layer: Pool, x: Array, size: Callable[[Dim], int]) -> Array:
    if not layer.is_mean:
        return np.asarray(np.max(list(_taps(layer, x, extremes(layer.source.dtype)[0], size)), axis=0))
    sums = np.sum(list(_taps(layer, x - layer.zero_point, 0, size)), axis=0)
    counts = np.sum(list(_taps(layer, np.ones(x.shape, INT64), layer.counts_padding, size)), axis=0)
    if layer.requantization:
        return requantize(sums, layer.requantization.multipliers[counts - 1], layer.requantization)
    return np.asarray(sums / counts)


def _softmax(layer: Softmax, x: Array) -> Array:
    below = x.max(axis=-1, keepdims=True) - x
    if layer.exponentials is None:
        return np.asarray(np.exp(-below) / np.exp(-below).sum(axis=-1, keepdims=True))
    powers = np.append(layer.exponentials, np.zeros(256)).astype(INT64)[below]
    return np.asarray(((powers * (layer.steps // powers.sum(axis=-1, keepdims=True)) + 2**47) >> 48) + layer.zero_point)
