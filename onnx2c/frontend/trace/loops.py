"""Emit a Loop primitive from Python."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence

from onnx2c.errors import CompileError
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.sizes import require, same_shape
from onnx2c.frontend.trace.tensor import Tensor, tensor_of
from onnx2c.ir import dims
from onnx2c.ir.algebra import apply
from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.dtypes import bits
from onnx2c.ir.nodes import CarriedSize, Graph, Loop
from onnx2c.ir.scalar import Expr
from onnx2c.ir.uses import symbols_defined
from onnx2c.ir.views import new_view


def repeat(
    trips: Dim,
    initial: Sequence[Tensor],
    step: Callable[..., Sequence[Tensor]],
    backwards: Container[int] = (),
    until: Callable[..., Expr] | None = None,
) -> list[Tensor]:
    """Call `step(trip, *state)` at run time for each trip from 0; it is traced once.

    It returns the next state, whose shapes do not change, and then any values to stack along a new first axis. Those
    whose number among the stacked is in `backwards` are stored last trip first. Gives the final state, then the stacks.
    A loop that stacks nothing may end early, once `until(*state)` holds.
    """
    builder, counter = current(), Symbol("trip", 0, max(dims.upper(trips), 0))
    carried = [tensor_of(new_view(value.dtype, value.shape)) for value in initial]
    with builder.subgraph() as nodes:
        results = step(counter, *carried)
        for before, after in zip(carried, results[: len(carried)], strict=True):
            require(before.dtype == after.dtype, "the type of a state changes from trip to trip")
            same_shape(before.shape, after.shape, "the shapes of a state before and after a trip")
        rows = results[len(carried) :]
        stacked, sizes = stacks_for(rows, trips, counter)
    offsets = [(trips - 1 - counter if k in backwards else counter) * row.size for k, row in enumerate(rows)]
    body, proceed = Graph(tuple(nodes), tuple(results)), apply("lt", counter, trips)
    if until:
        proceed &= ~until(*carried)
    state = tuple(initial), tuple(carried), tuple(sizes)
    builder.append(Loop(counter, proceed, body, *state, tuple(stacked), tuple(offsets), origin=builder.origin))
    return [*carried, *stacked]


def stacks_for(
    rows: Sequence[Tensor], trips: Dim, counter: Symbol, changing: Sequence[Symbol] = ()
) -> tuple[list[Tensor], list[CarriedSize]]:
    """The tensors that hold a row for each trip. Call it at the end of the body.

    An extent that is known only inside the body is carried out of it, and checked to be the same on every trip.
    """
    for row in rows:
        if dims.upper(trips) > 1 and row.size * bits(row.dtype) % 8 != 0:
            raise CompileError(
                f"its rows, {row.describe()}, do not fill whole bytes. Cast them after the loop instead."
            )
    inner = {counter, *changing, *(symbol for node in current().nodes for symbol in symbols_defined(node))}
    sizes: list[CarriedSize] = []

    def steady(extent: Dim) -> Dim:
        if inner.isdisjoint(dims.variables(extent)):
            return extent
        if any(v is counter or v.below is not None for v in dims.variables(extent)):
            current().warn("what it collects changes shape from trip to trip, so a run of two trips may fail. Pad it.")
        symbol = Symbol("row", 0, dims.upper(extent))
        require(apply("eq", counter, 0) | apply("eq", symbol, extent), "the shape of a scan output changes")
        sizes.append(CarriedSize(symbol, 0, extent))
        return symbol

    return [tensor_of(new_view(row.dtype, [trips, *map(steady, row.shape)])) for row in rows], sizes
