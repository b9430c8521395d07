"""Give layers the geometry that their kernels run best."""

from __future__ import annotations

import dataclasses

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Index
from onnx2c.ir.layers import Conv, Layer, Pool, Spectrum, Window
from onnx2c.ir.nodes import Graph, Map, Node, positions
from onnx2c.ir.replaceable import parameter_of, value_of
from onnx2c.ir.scalar import Expr, Load, Select, loads
from onnx2c.ir.uses import Uses, renamed, transformed
from onnx2c.ir.views import Buffer, View, flatten, new_view


def stand_signals_upright(graph: Graph) -> Graph:
    """One row of many columns is the same memory as many rows of one, and rows can stream and vary in number."""
    return Graph(tuple(map(_upright, graph.nodes)), graph.results)


def _upright(node: Node) -> Node:
    if not isinstance(node, Layer) or node.source.shape[1] != 1 or node.source.shape[2] == 1:
        return node
    if isinstance(node, Conv | Pool):
        if node.rows.taps != 1 or node.rows.before != 0 or node.result.shape[1] != 1:
            return node
        node = dataclasses.replace(node, rows=Window())
    return transposed(node)


def transposed(layer: Layer) -> Layer:
    """The layer for tensors whose rows and columns have changed places."""
    if isinstance(layer, Conv | Pool):
        layer = dataclasses.replace(layer, rows=layer.columns, columns=layer.rows)
    if isinstance(layer, Conv):
        layer = dataclasses.replace(layer, weights=np.ascontiguousarray(layer.weights.transpose(0, 2, 1, 3)))
    return transformed(layer, lambda view: View(view.buffer, tuple(view.shape[axis] for axis in (0, 2, 1, 3))))


def drop_cropped_rows(graph: Graph) -> Graph:
    """Rows that are cut off need not be computed: the end of a causal convolution, or a spectrogram's last frame."""
    uses = Uses(graph)
    shorter: dict[Buffer, Buffer] = {}
    nodes = []
    for node in graph.nodes:
        reader = uses.sole_reader(node.result.buffer) if isinstance(node, Conv | Spectrum) else None
        if isinstance(node, Conv | Spectrum) and isinstance(reader, Map) and node.result.shape[0] == 1:
            row, sites = dims.product(node.result.shape[2:]), loads(reader.body)
            height = reader.result.size // row
            is_prefix = [site.offset for site in sites if site.buffer is node.result.buffer] == [reader.offset]
            if is_prefix and height * row == reader.result.size and dims.at_most(height + 1, node.result.shape[1]):
                result = new_view(node.result.dtype, [1, height, *node.result.shape[2:]], reader.result.buffer.name)
                shorter[node.result.buffer] = result.buffer
                node = dataclasses.replace(node, result=result)
        nodes.append(renamed(node, shorter))
    return Graph(tuple(nodes), graph.results)


def fold_padding(graph: Graph) -> Graph:
    """A Pad before a Conv becomes the Conv's own padding. Exporters write one for every causal or uneven window."""
    uses = Uses(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        pad = uses.producer.get(node.source.buffer) if isinstance(node, Conv) else None
        nodes += _unpadded(node, pad) if isinstance(node, Conv) and isinstance(pad, Map) else [node]
    return Graph(tuple(nodes), graph.results)


def _unpadded(layer: Conv, pad: Map) -> list[Node]:
    shape = layer.source.shape
    position = positions(shape)
    body = pad.at_offset(flatten(position, shape))
    if not isinstance(body, Select) or value_of(body.otherwise) is None:
        return [layer]
    fill, own = parameter_of(body.otherwise), layer.padding_parameter(layer.padding)
    pads_already = layer.pads_columns or layer.rows.may_pad(shape[1], layer.result.shape[1])
    # Its code must serve the fill, and where both pad, the two must stay equal.
    if not fill.is_within(own.low, own.high) or (pads_already and not (fill - own).is_zero):
        return [layer]
    is_spatial = all(v in position[1:3] or not isinstance(v, Index) for v in body.condition.variables)
    if not is_spatial or not isinstance(body.then, Load) or not (margins := _margins(body.condition, position[1:3])):
        return [layer]
    (top, bottom), (left, right) = margins
    inner = shape[0], shape[1] - top - bottom, shape[2] - left - right, shape[3]
    kept = Map(layer.source, position, body.then)
    core = Map.of(inner, lambda n, y, x, c: kept.at([n, y + top, x + left, c]), pad.origin)
    rows, columns = (dataclasses.replace(w, before=w.before + m) for w, m in ((layer.rows, top), (layer.columns, left)))
    return [core, dataclasses.replace(layer, source=core.result, rows=rows, columns=columns, padding=int(fill.value))]


def _margins(condition: Expr, position: dims.Shape) -> list[tuple[int, int]] | None:
    """If the condition holds in just a box, at fixed distances from the edges at every size: those distances."""
    margins = {at: [0, 0] for at in position if isinstance(at, Index)}
    for gap in map(algebra.gap_of, algebra.conjuncts(condition)):
        at = next((at for at in margins if gap is not None and at in dims.variables(gap)), None)
        if gap is None or at is None:
            return None
        sides = [(side, n) for side, n in enumerate([gap + at + 1, gap - at + at.extent]) if isinstance(n, int)]
        if not sides:
            return None
        margins[at][sides[0][0]] = max(margins[at][sides[0][0]], sides[0][1])
    if not all(dims.at_most(sum(pair) + 1, at.extent) for at, pair in margins.items()):
        return None
    return [(margins[at][0], margins[at][1]) if isinstance(at, Index) else (0, 0) for at in position]
