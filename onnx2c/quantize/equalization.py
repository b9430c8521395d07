"""Even out the channels of a tensor between two layers, so that one scale suits them all.

A Relu lets a positive factor through. The first layer's filters are multiplied by it and the next layer's weights
divided, so the float model computes the same.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import onnx
from onnx import numpy_helper

from onnx2c.ir.dtypes import FLOAT, Array
from onnx2c.quantize.graph.layers import WeightedNode, find_layers
from onnx2c.quantize.graph.network import Network
from onnx2c.quantize.measure.running import Dataset

_MOST_GAIN = 8  # a channel that is all but silent on the data may not be so on other inputs


def equalized(network: Network, data: Dataset, excluded: Collection[str]) -> Network:
    """`excluded` names the nodes that stay as they are."""
    adjustable = (layer for layer in find_layers(network) if _is_adjustable(layer, network))
    layers = {layer.node.name: layer for layer in adjustable if layer.node.name not in excluded}
    producers = [layer for layer in layers.values() if _can_pass_gains(layer, network, layers)]
    if not producers:
        return network
    changed: dict[str, Array] = {}
    for layer, peaks in zip(producers, _channel_peaks(network, producers, data), strict=True):
        gains, readers = _gains(peaks), [layers[node.name] for node in network.readers[layer.result]]
        for name in _stored(layer, network):
            values = changed.get(name, network.constants[name])
            axis = layer.filter_axis if name == layer.node.input[1] else -1
            changed[name] = np.moveaxis(np.moveaxis(values, axis, -1) * gains, -1, axis)
        for reader in readers:
            weights = reader.grouped(changed.get(reader.node.input[1], reader.weights))
            changed[reader.node.input[1]] = reader.ungrouped(weights / gains.reshape(len(weights), 1, -1, 1))
    model = onnx.ModelProto()
    model.CopyFrom(network.model)
    for tensor in model.graph.initializer:
        if tensor.name in changed:
            tensor.CopyFrom(numpy_helper.from_array(changed[tensor.name].astype(FLOAT), tensor.name))
    return Network(model)


def _can_pass_gains(layer: WeightedNode, network: Network, layers: Mapping[str, WeightedNode]) -> bool:
    readers = [layers.get(node.name) for node in network.readers[layer.result]]
    return (
        layer.result not in network.outputs
        and not any(network.writer[name].op_type == "Clip" for name in layer.tensors)
        and all(r and (r.source, r.channel_axis) == (layer.result, layer.channel_axis) for r in readers)
    )


def _channel_peaks(network: Network, layers: Sequence[WeightedNode], data: Dataset) -> list[Array]:
    peaks = [np.zeros(layer.weights.shape[layer.filter_axis]) for layer in layers]
    for run in data.runs(network.model, [layer.result for layer in layers]):
        for layer, greatest in zip(layers, peaks, strict=True):
            values = np.moveaxis(np.abs(run[layer.result]), layer.channel_axis, 0).reshape(len(greatest), -1)
            np.maximum(greatest, values.max(axis=1, initial=0), out=greatest)
    return peaks


def _gains(peaks: Array) -> Array:
    """Each channel goes half of the way to the largest, in decibels. The next layer's weights bear the other half."""
    if not 0 < peaks.max() < np.inf:
        return np.ones(len(peaks))
    gains = np.sqrt(peaks.max() / np.where(peaks > 0, peaks, peaks.max()))
    return np.asarray(np.minimum(gains, _MOST_GAIN))


def _stored(layer: WeightedNode, network: Network) -> list[str]:
    """Its weights and its bias."""
    operands = [*layer.node.input[1:], *(layer.adder.input if layer.adder else ())]
    return [name for name in operands if name in network.constants]


def _is_adjustable(layer: WeightedNode, network: Network) -> bool:
    has_other_bias = layer.bias is None and any(layer.node.input[2:])
    return layer.is_plain and not has_other_bias and all(map(network.sole_reader, _stored(layer, network)))
