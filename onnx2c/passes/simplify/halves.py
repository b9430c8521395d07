"""Keep what follows from a layer in float32, where the model would round each result to a 16-bit float.

Layers work in float32, so those roundings would only cost time and accuracy, and keep a bias or a clamp out of its
layer. A Cast still rounds, and so do a comparison and whatever leaves the graph.
"""

from __future__ import annotations

import dataclasses

from onnx2c.ir import algebra
from onnx2c.ir.dtypes import BOOL, FLOAT, is_float, is_half
from onnx2c.ir.layers import Layer
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Expr, Guard, Load, Select, operands_of, walk
from onnx2c.ir.views import Buffer, new_view
from onnx2c.passes.patterns.elementwise import element_of


def widen_halves(graph: Graph) -> Graph:
    from_layers: set[Buffer] = set()
    widened: dict[Buffer, Buffer] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node, Layer):
            from_layers.add(node.result.buffer)
        if not isinstance(node, Map) or from_layers.isdisjoint(node.body.buffers) or _must_round(node):
            nodes.append(node)
            continue
        if is_float(node.result.dtype):
            from_layers.add(node.result.buffer)
        nodes += _widened(node, widened) if any(is_half(part.dtype) for part in walk(node.body)) else [node]
    return Graph(tuple(nodes), graph.results)


def _must_round(node: Map) -> bool:
    is_asked_for = node.origin.operator in ("Cast", "CastLike") and is_half(node.result.dtype)
    # A comparison may meet one value by two paths, of which only one has rounded it.
    is_comparison = node.result.dtype == BOOL
    return is_asked_for or is_comparison or any(operands_of(part, "bitcast") for part in walk(node.body))


def _widened(node: Map, widened: dict[Buffer, Buffer]) -> list[Map]:
    """The Map in float32, and then one that rounds its result for any reader that needs that."""
    parts: dict[Expr, Expr] = {}

    def in_float(half: Expr) -> Expr:
        if isinstance(half, Load) and half.buffer in widened:
            return Load(widened[half.buffer], half.offset)
        if isinstance(half, Select):
            return algebra.select(half.condition, in_float(half.then), in_float(half.otherwise))
        if isinstance(half, Guard):
            return algebra.guard(half.condition, in_float(half.value), half.status)
        return algebra.cast(next(iter(operands_of(half, "cast")), half), FLOAT)

    for part in walk(node.body):
        if (inner := operands_of(part, "cast")) and is_half(inner[0].dtype) and part.dtype == FLOAT:
            parts[part] = in_float(inner[0])
    body = Rewriter(parts=parts).expr(in_float(node.body) if is_half(node.result.dtype) else node.body)
    if not is_half(node.result.dtype):
        return [dataclasses.replace(node, body=body)]
    result = new_view(FLOAT, node.result.shape, node.result.buffer.name)
    widened[node.result.buffer] = result.buffer
    rounding = Map.of(result.shape, lambda *at: algebra.cast(element_of(result, at), node.result.dtype), node.origin)
    return [dataclasses.replace(node, result=result, body=body), dataclasses.replace(rounding, result=node.result)]
