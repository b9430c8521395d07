"""Fold a shuffle of a dense layer's inputs into its weights, such as PyTorch's channels-first Flatten."""

from __future__ import annotations

import dataclasses

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import Conv
from onnx2c.ir.nodes import Graph, Map, Node, positions
from onnx2c.ir.scalar import Load
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import View, flatten


def fold_shuffles(graph: Graph) -> Graph:
    uses = Uses(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        shuffle = uses.producer.get(node.source.buffer) if isinstance(node, Conv) else None
        nodes.append(_unshuffled(node, shuffle) if isinstance(node, Conv) and isinstance(shuffle, Map) else node)
    return Graph(tuple(nodes), graph.results)


def _unshuffled(layer: Conv, shuffle: Map) -> Conv:
    if layer.groups != 1 or not isinstance(shuffle.body, Load):
        return layer
    shape = layer.source.shape
    *pixel, channel = positions(shape)
    read = shuffle.at_offset(flatten([*pixel, channel], shape))
    if not isinstance(read, Load) or not dims.equal(read.buffer.size, layer.source.size):
        return layer
    within_pixel = read.offset - flatten([*pixel, 0], shape)
    if dims.is_opaque(within_pixel) or not dims.variables(within_pixel) <= {channel}:
        return layer
    sources = Evaluator().tabulate([channel], algebra.lift(within_pixel))
    order = np.argsort(sources)
    if not np.array_equal(sources[order], np.arange(layer.channels)):
        return layer
    return dataclasses.replace(
        layer, source=View(read.buffer, shape), weights=np.ascontiguousarray(layer.weights[..., order])
    )
