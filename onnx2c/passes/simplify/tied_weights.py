"""Let a dense layer read the table that a Gather reads, where they hold the same matrix, as a tied embedding does."""

from __future__ import annotations

import math

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers import Conv
from onnx2c.ir.layers.products import FEWEST_LINES
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.scalar import Expr, loads
from onnx2c.ir.views import Buffer, View, constant_view
from onnx2c.passes.fuse.products import lifted


def share_tied_weights(graph: Graph, step: int | None, *, has_vectors: bool) -> Graph:
    """A dense kernel needs its weights in an order of its own. With few rows, plain dot products are nearly as fast."""
    sites = loads(*(node.body for node in graph.nodes if isinstance(node, Map)))
    tables = list(dict.fromkeys(site.buffer for site in sites if dims.is_opaque(site.offset)))
    nodes: list[Node] = []
    for node in graph.nodes:
        table = next((each for each in tables if _is_tied(node, each)), None) if isinstance(node, Conv) else None
        if table and isinstance(node, Conv):
            products = _as_products(node, table)
            # A Map sums in vectors where the table lies, while a kernel for vectors would copy it.
            nodes += [products] if has_vectors or not isinstance(products.result.size, int) else lifted(products, step)
        else:
            nodes.append(node)
    return Graph(tuple(nodes), graph.results)


def _is_tied(layer: Conv, table: Buffer) -> bool:
    data, windows = table.fixed_data, (layer.rows, layer.columns)
    if data is None or not data.dtype == layer.weights.dtype == layer.source.dtype == FLOAT:
        return False
    is_pointwise = all((window.taps, window.stride, window.before) == (1, 1, 0) for window in windows)
    is_dense = is_pointwise and layer.groups == 1 and layer.source.shape[:3] == layer.result.shape[:3]
    has_few_rows = dims.upper(dims.product(layer.result.shape[:3])) < FEWEST_LINES
    is_unclamped = (layer.low, layer.high) == (-math.inf, math.inf)
    if not (is_dense and has_few_rows and is_unclamped) or data.size != layer.weights.size:
        return False
    return layer.parameter(layer.weights.ravel()).is_within(data, data)


def _as_products(layer: Conv, table: Buffer) -> Map:
    depth, bias = layer.channels, constant_view(layer.bias).buffer

    def element(row: Dim, column: Dim) -> Expr:
        def term(k: Dim) -> Expr:
            return algebra.load(layer.source.buffer, row * depth + k) * algebra.load(table, column * depth + k)

        total = algebra.sum_over([depth], term)
        return total + algebra.load(bias, column) if layer.bias.any() else total

    shape = dims.product(layer.result.shape[:3]), layer.out_channels
    node = Map.of(shape, element, layer.origin)
    return Map(View(layer.result.buffer, shape), node.position, node.body, origin=layer.origin)
