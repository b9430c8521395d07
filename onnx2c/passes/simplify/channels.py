"""Drop channels that are constant or that nothing reads. Pruned networks are full of them.

A channel runs from the Conv that makes it, through nodes that treat each channel by itself, to the Conv that reads it.
"""

from __future__ import annotations

import dataclasses
import itertools

import numpy as np

from onnx2c.ir import dims
from onnx2c.ir.dtypes import DOUBLE, Array
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import ChannelSum, Conv, Layer, Pool
from onnx2c.ir.nodes import Graph, Map, Node, Producer
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Apply, Const, Expr, Load, Select, walk
from onnx2c.ir.uses import Uses, symbols_in
from onnx2c.ir.views import View, flatten, new_view
from onnx2c.passes.patterns.elementwise import follows

CHANNEL_MULTIPLE = 4  # kernels work on whole words, so a few idle channels cost less than a remainder
_ROUNDS = 4  # each drop can expose more, both before and after it


def drop_idle_channels(graph: Graph) -> Graph:
    uses = Uses(graph)
    nodes = {node: node for node in graph.nodes}  # from each node as it was to what it is now
    paths = [path for node in graph.nodes if (path := _path_from(node, uses))]
    for _ in range(_ROUNDS):
        paths.reverse()
        for path in reversed(paths):
            current = [node for old in path if isinstance(node := nodes[old], Producer)]
            nodes |= zip(path, _narrowed(current), strict=True)
    return Graph(tuple(nodes.values()), graph.results)


def _path_from(node: Node, uses: Uses) -> list[Producer]:
    if not isinstance(node, Conv) or node.groups != 1:
        return []
    path: list[Producer] = [node]
    while isinstance(reader := uses.sole_reader(path[-1].result.buffer), Producer):
        if isinstance(reader, Map):
            parts = [part for part in walk(reader.body) if not isinstance(part, Apply | Const | Select)]
            if len(parts) != 1 or not follows(reader, path[-1].result):
                break
        elif not isinstance(reader, Conv | Pool | ChannelSum) or reader.channels != node.out_channels:
            break
        path.append(reader)
        if isinstance(reader, Conv) and not reader.is_depthwise:
            return path if reader.groups == 1 else []
    return []


def _narrowed(path: list[Producer]) -> list[Producer]:
    first, last = path[0], path[-1]
    assert isinstance(first, Conv) and isinstance(last, Conv)
    is_idle = last.zero_weights.all(axis=(0, 1, 2))
    values = _constant_values(path)
    is_idle |= ~np.isnan(values)
    count = -(-max(int(np.count_nonzero(~is_idle)), 1) // CHANNEL_MULTIPLE) * CHANNEL_MULTIPLE
    if count >= len(is_idle):
        return path
    kept = np.sort(np.argsort(is_idle, kind="stable")[:count])
    contribution = last.weights.astype(DOUBLE).sum(axis=(1, 2)) @ np.nan_to_num(values)
    bias = last.bias + contribution * (1 if last.scales is None else last.scales)
    weights = np.where(is_idle, 0, last.weights)[..., kept]
    narrowed: list[Producer] = [with_channels(first, kept)]
    for old, node in itertools.pairwise(path[:-1]):
        narrowed.append(_reading(node, old.result, narrowed[-1].result, kept))
    source = View(narrowed[-1].result.buffer, (*last.source.shape[:3], count))
    return [*narrowed, dataclasses.replace(last, source=source, weights=weights, bias=bias.astype(last.bias.dtype))]


def _constant_values(path: list[Producer]) -> Array:
    """The one value that the last Conv sees in each channel, in its padding too; NaN where there is none."""
    first, last = path[0], path[-1]
    assert isinstance(first, Conv) and isinstance(last, Conv)
    is_cut = np.any([node.zero_weights.all(axis=(1, 2, 3)) for node in path[:-1] if isinstance(node, Conv)], axis=0)
    if not is_cut.any() or symbols_in(tuple(path)):
        return np.full(first.out_channels, np.nan)
    evaluator = Evaluator({first.source.buffer: np.zeros(dims.upper(first.source.size), first.source.dtype)})
    for node in path[:-1]:
        evaluator.run_node(node)
    seen = evaluator.array(last.source).reshape(-1, first.out_channels).astype(DOUBLE)
    is_uniform = is_cut & np.all(seen == seen[0], axis=0) & np.isfinite(seen[0])
    reach = (last.result.shape[1] - 1) * last.rows.stride + last.rows.span
    if last.pads_columns or last.rows.before != 0 or not dims.at_most(reach, last.source.shape[1]):
        is_uniform &= seen[0] == last.padding
    return np.where(is_uniform, seen[0], np.nan)


def _resized(view: View, kept: Array) -> View:
    return new_view(view.dtype, (*view.shape[:3], len(kept)), view.buffer.name)


def with_channels(layer: Conv, kept: Array) -> Conv:
    return layer.with_filters(kept, _resized(layer.result, kept))


def _reading(node: Producer, old: View, new: View, kept: Array) -> Producer:
    """A node in the middle of a path, on the channels that are kept."""
    if isinstance(node, Layer):
        layer = dataclasses.replace(node, source=View(new.buffer, (*node.source.shape[:3], len(kept))))
        if isinstance(layer, Conv):
            return with_channels(layer, kept)
        return dataclasses.replace(layer, result=_resized(layer.result, kept))
    assert isinstance(node, Map)
    body = node.body

    def element(*at: dims.Dim) -> Expr:
        return Rewriter(buffers={old.buffer}, read=lambda *_: Load(new.buffer, flatten(at, new.shape))).expr(body)

    return Map.of(new.shape, element, node.origin)
