"""Compute a Map inside its only reader, where that repeats no work. Its tensor then never exists."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from onnx2c.ir import dims
from onnx2c.ir.dims import Binary, Index
from onnx2c.ir.nodes import Graph, Map
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Expr, Load, Reduce, Select, operands_of, walk
from onnx2c.ir.uses import reads
from onnx2c.ir.views import Buffer

_MOST_PARTS = 120  # of one expression, which bounds the time to compile it and the stack to run it
_MOST_DEPTH = 40
_MOST_TENSORS = 4  # read by one Map: each stays alive until it runs


def fuse(graph: Graph, may_vanish: Callable[[Map], bool] = lambda _: True) -> Graph:
    nodes = dict(enumerate(graph.nodes))
    readers: dict[Buffer, set[int]] = {view.buffer: {-1} for view in graph.results}
    for number in reversed(range(len(nodes))):
        node, owner = nodes[number], number
        if isinstance(node, Map) and len(readers.get(node.result.buffer, ())) == 1 and may_vanish(node):
            (reader,) = readers[node.result.buffer]
            if isinstance(consumer := nodes.get(reader), Map) and (fused := _fused(node, consumer)):
                nodes[reader], owner = fused, reader
                del nodes[number]
        for buffer in reads(node):
            readers.setdefault(buffer, set()).add(owner)
    return Graph(tuple(nodes.values()), graph.results)


def fuse_up_to_quantization(graph: Graph) -> Graph:
    """Each Map then runs from integers to integers, where the model does."""
    return fuse(graph, lambda node: not operands_of(node.body, "quantize"))


def _fused(producer: Map, consumer: Map) -> Map | None:
    parts = list(walk(consumer.body))
    sites = [part for part in parts if isinstance(part, Load) and part.buffer is producer.result.buffer]
    if len(parts) + len(list(walk(producer.body))) > _MOST_PARTS or len(sites) != 1:
        return None
    if not _is_read_once(sites[0], producer, consumer):
        return None
    body = Rewriter(buffers={sites[0].buffer}, read=lambda _, offset: producer.at_offset(offset)).expr(consumer.body)
    if body.depth > _MOST_DEPTH or _tensors(body.buffers, consumer) > max(
        _MOST_TENSORS, _tensors(consumer.body.buffers, consumer)
    ):
        return None
    fused = dataclasses.replace(consumer, body=body)
    # A reduction that ran once for each row, as a variance does, may now stand in a loop over the columns.
    if (moved := _terms(producer)) and _terms(fused) > moved + _terms(consumer):
        return None
    # A move, an activation or a quantisation only finishes the producer's work, so the name stays the producer's.
    is_finish = sum(buffer.data is None for buffer in consumer.body.buffers) == 1
    return dataclasses.replace(fused, origin=producer.origin if is_finish else consumer.origin)


def _tensors(buffers: frozenset[Buffer], consumer: Map) -> int:
    least = max(dims.upper(consumer.result.size) // 4, 256)
    return sum(buffer.data is None and dims.upper(buffer.size) >= least for buffer in buffers)


def _loops_around(part: Expr, node: Map) -> list[Index]:
    """A part leaves the loops that it does not depend on, but never a branch or a loop that may be empty."""
    parts = list(walk(node.body))
    around = [other for other in parts if isinstance(other, Reduce) and part in walk(other.body)]
    loops = [*node.indices, *(index for reduction in around for index in reduction.indices)]
    if not any(isinstance(other, Select) for other in parts):
        while loops and loops[-1] not in part.variables and dims.lower(loops[-1].extent) > 0:
            loops.pop()
    return loops


def _trips(loops: list[Index]) -> int:
    return dims.upper(dims.product(index.extent for index in loops))


def _terms(node: Map) -> int:
    """Of all its reductions, in one run."""
    reductions = (part for part in walk(node.body) if isinstance(part, Reduce))
    return sum(_trips([*_loops_around(part, node), *part.indices]) for part in reductions)


def _is_read_once(site: Load, producer: Map, consumer: Map) -> bool:
    loops = _loops_around(site, consumer)
    if _trips(loops) <= dims.upper(producer.result.size):
        return True
    # A Concat or a Pad has more positions than its input, but reads each element at just one.
    is_reduced = any(isinstance(part, Reduce) and site.buffer in part.buffers for part in walk(consumer.body))
    is_affine = not any(isinstance(atom, Binary) for monomial in dims.terms(site.offset) for atom in monomial)
    return not is_reduced and is_affine and not dims.is_opaque(site.offset) and site.variables.issuperset(loops)
