"""Cut a large dense layer into blocks of channels, so that a stepped run can pause inside it.

Any other layer can pause between its rows. A dense layer on one vector has only one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np

from onnx2c.ir import algebra
from onnx2c.ir.dims import Dim
from onnx2c.ir.layers import Conv
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.scalar import Expr
from onnx2c.passes.simplify.channels import with_channels

_BLOCK_MULTIPLE = 8  # the widest tile of a dense kernel
_MOST_BLOCKS = 32  # each has code of its own


def cut_dense_layers(graph: Graph, most_macs: int) -> Graph:
    nodes: list[Node] = []
    for node in graph.nodes:
        is_dense = isinstance(node, Conv) and node.groups == 1 and node.result.shape[:3] == (1, 1, 1)
        nodes += _blocks(node, most_macs) if is_dense and isinstance(node, Conv) else [node]
    return Graph(tuple(nodes), graph.results)


def _blocks(layer: Conv, most_macs: int) -> list[Node]:
    channels = np.arange(layer.out_channels)
    fitting = most_macs // layer.weights[0].size // _BLOCK_MULTIPLE
    width = _BLOCK_MULTIPLE * max(fitting, -(-len(channels) // (_BLOCK_MULTIPLE * _MOST_BLOCKS)))
    if width >= len(channels):
        return [layer]
    blocks = [with_channels(layer, channels[first : first + width]) for first in range(0, len(channels), width)]

    def joined(at: Dim, some: Sequence[Conv]) -> Expr:
        if len(some) == 1:
            return algebra.load(some[0].result.buffer, at)
        half = len(some) // 2
        is_early = algebra.apply("lt", at, half * width)
        return algebra.select(is_early, joined(at, some[:half]), joined(at - half * width, some[half:]))

    whole = Map.of(layer.result.shape, lambda *at: joined(at[-1], blocks), layer.origin)
    return [*blocks, dataclasses.replace(whole, result=layer.result)]
