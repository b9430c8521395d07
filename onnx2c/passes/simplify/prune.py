"""Drop the nodes that no result depends on."""

from __future__ import annotations

import dataclasses
from collections.abc import Set

from onnx2c.ir.dims import Symbol
from onnx2c.ir.nodes import Check, Graph, If, Loop, Node
from onnx2c.ir.state.delay_lines import Keep
from onnx2c.ir.uses import reads, symbols_defined, symbols_in, with_bodies, within
from onnx2c.ir.views import Buffer


def prune(graph: Graph, wanted: Set[Symbol] = frozenset()) -> Graph:
    """`wanted` holds the symbols that are used around the graph."""
    buffers = {view.buffer for view in graph.results}
    symbols = symbols_in(graph.results) | wanted
    kept = []
    for node in reversed(graph.nodes):
        is_read = any(view.buffer in buffers for view in node.results) or not symbols.isdisjoint(symbols_defined(node))
        if is_read or any(isinstance(inner, Check | Keep) for inner in within(node)):
            kept.append(_pruned_inside(node, buffers, symbols) if node.bodies else node)
            buffers.update(reads(kept[-1]))
            symbols |= symbols_in(kept[-1])
    return Graph(tuple(reversed(kept)), graph.results)


def _pruned_inside(node: Node, buffers: Set[Buffer], symbols: Set[Symbol]) -> Node:
    if isinstance(node, If):
        read = [k for k, view in enumerate(node.outputs) if view.buffer in buffers]
        node = dataclasses.replace(node, outputs=tuple(node.outputs[k] for k in read))
        node = with_bodies(node, lambda body: Graph(body.nodes, tuple(body.results[k] for k in read)))
    elif isinstance(node, Loop):
        read = [k for k, view in enumerate(node.stacked) if view.buffer in buffers]
        carried, stacked = node.body.results[: len(node.carried)], node.body.results[len(node.carried) :]
        node = dataclasses.replace(
            node,
            body=Graph(node.body.nodes, carried + tuple(stacked[k] for k in read)),
            stacked=tuple(node.stacked[k] for k in read),
            offsets=tuple(node.offsets[k] for k in read),
        )
    around = symbols | symbols_in(with_bodies(node, lambda _: Graph((), ())))
    return with_bodies(node, lambda body: prune(body, around))
