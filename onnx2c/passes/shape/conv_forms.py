"""Restate the convolutions that another layer's kernels serve better."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from onnx2c.ir.layers import BlockedDense, Conv
from onnx2c.ir.layers.blocked_dense import GROUP
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.passes.patterns.elementwise import element_of


def restate_convolutions(graph: Graph) -> Graph:
    nodes = (new for node in graph.nodes for new in (_restated(node) if isinstance(node, Conv) else [node]))
    return Graph(tuple(nodes), graph.results)


def _restated(layer: Conv) -> Iterator[Node]:
    multiplier = layer.out_channels // max(layer.channels, 1)
    is_dense = layer.weights.shape[1:] == (1, 1, layer.channels) and layer.source.shape[:3] == layer.result.shape[:3]
    is_plain = (
        is_dense and layer.rows.before == layer.columns.before == 0 and layer.rows.stride == layer.columns.stride == 1
    )
    if layer.groups == layer.channels > 1 and multiplier > 1:
        # With each channel repeated for its filters, a depth multiplier is a depthwise layer.
        shape = (*layer.source.shape[:3], layer.out_channels)
        repeated = Map.of(shape, lambda *at: element_of(layer.source, [*at[:3], at[3] // multiplier]), layer.origin)
        yield from (repeated, dataclasses.replace(layer, source=repeated.result))
    elif is_plain and layer.scales is not None and layer.weight_bits == 4 and layer.channels % GROUP == 0:
        # The float tiles would store each weight in a byte.
        weights, scales = layer.weights[:, 0, 0], layer.scales[:, None]
        yield layer.restated(
            BlockedDense, weights=weights, scales=scales, block=layer.channels, weight_bits=4, bias=layer.bias
        )
    else:
        yield layer
