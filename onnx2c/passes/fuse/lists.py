"""A tensor that a loop carries only to fill it, a row in each trip, becomes a stack. It is then never copied.

TensorFlow's lists arrive in this form, as a ScatterND or as a Concat of the rows before, the new one and those after.
"""

from __future__ import annotations

import dataclasses

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Index, Symbol
from onnx2c.ir.dtypes import BOOL, bits
from onnx2c.ir.nodes import Graph, Loop, Map, Measure, Node, Update
from onnx2c.ir.scalar import Load
from onnx2c.ir.uses import Uses, reads
from onnx2c.ir.views import View, flatten, new_view
from onnx2c.passes.fuse.loops import counted_trips
from onnx2c.passes.simplify.layout import copied_buffer


def stack_lists(graph: Graph) -> Graph:
    return Graph(tuple(_with_stacks(node) if isinstance(node, Loop) else node for node in graph.nodes), graph.results)


def _with_stacks(loop: Loop) -> Loop:
    if (trips := counted_trips(loop)) is None or dims.is_endless(trips):
        return loop
    uses, trip = Uses(loop.body), _trip(loop, trips)
    for number, (items, following) in enumerate(zip(loop.carried, loop.body.results, strict=False)):
        writer, length = uses.sole_reader(items.buffer), items.size // trips
        if writer is None or writer is not uses.producer.get(following.buffer) or uses.readers(following.buffer):
            continue
        is_carried_once = [view.buffer for view in loop.body.results].count(following.buffer) == 1
        if not is_carried_once or length * trips != items.size or bits(items.dtype) < 8:
            continue
        for row, stored in (trip, loop.counter), (trips - 1 - trip, trips - 1 - loop.counter):
            if (new := _row_written(writer, items, row * length, length)) and items.buffer not in reads(new):
                return _with_stacks(_stacking(loop, number, writer, new, stored * length))
    return loop


def _trip(loop: Loop, trips: Dim) -> Dim:
    """The counter as the body sees it, where it is less than the number of trips."""
    measures = (node for node in loop.body.nodes if isinstance(node, Measure))
    copies = (node.symbol for node in measures if algebra.as_dim(node.value) is loop.counter)
    return next(copies, dims.minimum(loop.counter, dims.upper(trips) - 1))


def _row_written(writer: Node, items: View, start: Dim, length: Dim) -> Map | None:
    """The elements from `start` on, if the node changes those and keeps all others."""
    if isinstance(writer, Update):
        extents = [index.extent for index in writer.indices]
        is_row = algebra.as_dim(writer.offset) == start + flatten(writer.indices, extents)
        is_whole = writer.condition is algebra.const(True, BOOL) and dims.product(extents) == length
        if is_row and is_whole and writer.initial.buffer is items.buffer:
            row = Map(new_view(items.dtype, extents), writer.indices, writer.value, origin=writer.origin)
            return None if writer.result.buffer in reads(row) else row
    if isinstance(writer, Map):
        distance, within = Symbol("distance", 1, dims.upper(items.size)), Index(length)
        others = (start + side * distance * length + within for side in (-1, 1))
        if all(writer.at_offset(offset) is Load(items.buffer, offset) for offset in others):
            return Map.of([length], lambda at: writer.at_offset(start + at), writer.origin)
    return None


def _stacking(loop: Loop, number: int, writer: Node, row: Map, offset: Dim) -> Loop:
    def without(views: tuple[View, ...]) -> tuple[View, ...]:
        return views[:number] + views[number + 1 :]

    source = copied_buffer(row)
    nodes = tuple(row if node is writer else node for node in loop.body.nodes)
    return dataclasses.replace(
        loop,
        body=Graph(nodes, (*without(loop.body.results), View(source, row.result.shape) if source else row.result)),
        initial=without(loop.initial),
        carried=without(loop.carried),
        stacked=(*loop.stacked, loop.carried[number]),
        offsets=(*loop.offsets, offset),
    )
