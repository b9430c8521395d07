"""The values that each float tensor takes on the data."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx

from onnx2c.ir.dtypes import DOUBLE, FLOAT, Array
from onnx2c.quantize.graph.cells import find_cells
from onnx2c.quantize.graph.channels import traced_axes
from onnx2c.quantize.graph.layers import find_layers
from onnx2c.quantize.graph.network import Network
from onnx2c.quantize.measure.patches import PatchStatistics
from onnx2c.quantize.measure.running import Dataset
from onnx2c.quantize.progress import Reporter

_RARE = 1e-5  # the share of values that may fall outside a range
_MOST_MARGIN = 0.5
_TAIL = 16  # so many of the greatest values tell how fast they thin out


class Range(NamedTuple):
    low: float
    high: float


def joint_range(ranges: Sequence[Range]) -> Range:
    return Range(min(one.low for one in ranges), max(one.high for one in ranges))


class _Tail:
    """The greatest values so far, in falling order."""

    def __init__(self, kept: int) -> None:
        self._kept, self._values = kept, np.empty(0, FLOAT)

    def add(self, values: Array) -> None:
        if len(self._values) == self._kept:
            values = values[values > self._values[-1]]
        self._values = np.sort(np.concatenate([self._values, values]))[::-1][: self._kept].copy()

    def limit(self, count: int, method: str) -> float:
        """The end of a range, after `count` values."""
        values = self._values.astype(DOUBLE)
        if method == "percentile":
            return float(values[min(int(count * _RARE), len(values) - 1)])
        # New inputs will pass the greatest of few values. An exponential tail says by how much; a bound has no tail.
        top = values[:_TAIL]
        is_open = method == "margin" and values[0] > 0 and len(top) > 1 and top[0] > top[1]
        margin = np.mean(top[:-1] - top[-1]) * math.log(max(1 / (count * _RARE), 1)) if is_open else 0
        return float(values[0] + min(margin, _MOST_MARGIN * abs(values[0])))


class ChannelExtremes:
    """The least and the greatest value in each channel of a tensor, or zero if that lies beyond."""

    def __init__(self, axis: int, channels: int) -> None:
        self.axis = axis
        self.lows, self.highs = np.zeros((2, channels))

    def add(self, array: Array) -> None:
        others = tuple(axis for axis in range(array.ndim) if axis != self.axis)
        self.lows = np.minimum(self.lows, array.min(axis=others))
        self.highs = np.maximum(self.highs, array.max(axis=others))


class Statistics:
    """What calibration has seen of one tensor."""

    def __init__(self, first: Array, samples: int, channel_axis: int | None = None) -> None:
        self.channels = None if channel_axis is None else ChannelExtremes(channel_axis, first.shape[channel_axis])
        kept = _TAIL + int(first.size * samples * _RARE)
        self.shape, self.count, self.is_finite = first.shape, 0, True
        self._highest, self._lowest = _Tail(kept), _Tail(kept)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def add(self, array: Array) -> None:
        self.shape = max(self.shape, array.shape, key=math.prod)
        self.is_finite &= bool(np.isfinite(array).all())
        if not self.is_finite or not array.size:
            return
        self.count += array.size
        if self.channels and array.shape[self.channels.axis :][:1] != self.channels.lows.shape:
            self.channels = None
        if self.channels:
            self.channels.add(array)
        self._highest.add(array.ravel())
        self._lowest.add(-array.ravel())

    def range(self, method: str) -> Range:
        """It holds zero, which padding and a cleared state need."""
        return Range(-max(self._lowest.limit(self.count, method), 0), max(self._highest.limit(self.count, method), 0))


class Calibration(NamedTuple):
    tensors: Mapping[str, Statistics]  # each float activation, in the order of the graph
    patches: Mapping[str, PatchStatistics]  # by the name of a layer's node


def calibrate(network: Network, data: Dataset, progress: Reporter) -> Calibration:
    inferred = onnx.shape_inference.infer_shapes(network.model).graph
    types = {value.name: value.type.WhichOneof("value") for value in (*inferred.value_info, *inferred.output)}
    tensors = [name for name in network.activations if types.get(name) in (None, "tensor_type")]
    inner = (layer for cell in find_cells(network).values() for products in cell for layer in products)
    layers = (layer for layer in (*find_layers(network), *inner) if layer.is_plain and layer.source)
    patches = {layer: PatchStatistics(layer, len(data)) for layer in layers}
    found: dict[str, Statistics] = {}
    for number, run in enumerate(progress.over("calibrating", data.runs(network.model, tensors), len(data))):
        if not number:
            shapes = {name: run[name].shape for name in tensors if run[name].dtype == FLOAT}
            axes = traced_axes(network, shapes)
            found = {name: Statistics(run[name], len(data), axes.get(name)) for name in shapes}
        for name, statistics in found.items():
            statistics.add(run[name])
        for layer, seen in patches.items():
            seen.add(run[layer.source])
    return Calibration(found, {layer.node.name: seen for layer, seen in patches.items()})
