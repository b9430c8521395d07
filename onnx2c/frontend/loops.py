"""Emit a Loop primitive from Python."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from onnx2c.frontend.builder import current
from onnx2c.frontend.sizes import same_shape
from onnx2c.frontend.tensor import Tensor, tensor_of
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.nodes import Graph, Loop
from onnx2c.ir.views import new_view


def repeat(
    trips: Dim, initial: Sequence[Tensor], step: Callable[..., Sequence[Tensor]], backwards: Container[int] = ()
) -> list[Tensor]:
    """Call `step(trip, *state)` at run time for each trip from 0; it is traced once.

    It returns the next state, whose shapes do not change, and then any values to stack along a new first axis. Those
    whose number among the stacked is in `backwards` are stored last trip first. Gives the final state, then the stacks.
    """
    builder, counter = current(), Symbol("trip", 0, max(dims.upper(trips), 0))
    carried = [tensor_of(new_view(value.dtype, value.shape)) for value in initial]
    with builder.subgraph() as nodes:
        results = step(counter, *carried)
        for before, after in zip(carried, results[: len(carried)], strict=True):
            same_shape(before.shape, after.shape, "the shapes of a state before and after a trip")
    rows = results[len(carried) :]
    stacked = [tensor_of(new_view(row.dtype, [trips, *row.shape])) for row in rows]
    offsets = [(trips - 1 - counter if k in backwards else counter) * row.size for k, row in enumerate(rows)]
    body = Graph(tuple(nodes), tuple(results))
    proceed = algebra.apply("lt", counter, trips)
    builder.append(
        Loop(
            counter,
            proceed,
            body,
            tuple(initial),
            tuple(carried),
            (),
            tuple(stacked),
            tuple(offsets),
            origin=builder.origin,
        )
    )
    return [*carried, *stacked]
