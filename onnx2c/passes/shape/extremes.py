"""Find the least or greatest element of a whole tensor, as dynamic quantisation does, in the lanes of a vector."""

from __future__ import annotations

import dataclasses

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.nodes import Graph, Map, Node, Origin
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Expr, Load, Reduce

_LANES = 4
_FEWEST_ELEMENTS = 32


def split_extremes(graph: Graph) -> Graph:
    """A Map of its own finds the extreme of every fourth element, in the order in which they are stored."""
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node, Map) and not node.indices:
            node = dataclasses.replace(node, body=_Splitter(node, nodes).expr(node.body))
        nodes.append(node)
    return Graph(tuple(nodes), graph.results)


class _Splitter(Rewriter):
    """Appends the Maps that it makes to `nodes`."""

    def __init__(self, node: Map, nodes: list[Node]) -> None:
        super().__init__(buffers=node.body.buffers)
        self._origin: Origin = node.origin
        self._nodes = nodes
        self._split: dict[Expr, Expr] = {}

    def expr(self, expr: Expr) -> Expr:
        if not isinstance(expr, Reduce) or expr.operation not in ("min", "max") or not _reads_all_once(expr):
            return super().expr(expr)
        if expr not in self._split:
            self._split[expr] = self._in_lanes(expr)
        return self._split[expr]

    def _in_lanes(self, extreme: Reduce) -> Expr:
        (source,), operation = extreme.buffers, extreme.operation
        rounds = source.size // _LANES

        def lane(at: Dim) -> Expr:
            return algebra.reduce_over(operation, [rounds], lambda k: Load(source, _LANES * k + at))

        self._nodes.append(lanes := Map.of([_LANES], lane, self._origin))
        whole = algebra.reduce_over(operation, [_LANES], lambda at: Load(lanes.result.buffer, at))
        rest = algebra.reduce_over(operation, [source.size % _LANES], lambda k: Load(source, _LANES * rounds + k))
        return algebra.apply(operation, whole, rest)


def _reads_all_once(extreme: Reduce) -> bool:
    site = extreme.body
    if not isinstance(site, Load) or site.dtype != FLOAT or dims.upper(site.buffer.size) < _FEWEST_ELEMENTS:
        return False
    offset: Dim = 0
    size: Dim = 1
    for index in sorted(extreme.indices, key=lambda index: dims.upper(dims.coefficient_of(site.offset, index))):
        offset, size = offset + size * index, size * index.extent
    return offset == site.offset and dims.equal(size, site.buffer.size)
