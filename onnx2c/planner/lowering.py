"""Flatten a graph into a list of steps, with the copies and counters that its control flow needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx2c.ir.algebra import apply, cast, lift
from onnx2c.ir.dims import Dim, Symbol, bounds
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.nodes import Check, Graph, If, Loop, Measure, Node, Origin, Producer, Update
from onnx2c.ir.scalar import Expr, Status
from onnx2c.ir.uses import renamed
from onnx2c.ir.views import Buffer, View, new_view
from onnx2c.planner.order import ordered
from onnx2c.planner.plan import Compute, Control, Copy, Flow, Step


class Lowering:
    """Layers stay `Compute` steps here. The search turns them into streams."""

    def __init__(self, string_bytes: int) -> None:
        self._string_bytes = string_bytes
        self._flag = Symbol("flag", 0, 1)  # one serves all, since each is tested as soon as it is set

    def steps(self, graph: Graph) -> Iterator[Step]:
        for node in ordered(graph, self._string_bytes):
            if isinstance(node, If):
                yield from self._branches(node)
            elif isinstance(node, Loop):
                yield from self._loop(node)
            elif isinstance(node, Update):
                # The writes no longer name `initial`, so the result may take its place if it dies in the copy.
                yield Copy(node.initial, node.result.buffer, node.origin)
                yield Compute(replace(node, initial=node.result))
            else:
                yield Compute(node)

    def _test(self, flow: Flow, condition: Expr, origin: Origin) -> Iterator[Step]:
        yield Compute(Measure(self._flag, cast(condition, INT32), origin=origin))
        yield Control(flow, self._flag)

    def _branches(self, node: If) -> Iterator[Step]:
        yield from self._test(Flow.IF, node.condition, node.origin)
        for branch, end in (node.then, Flow.ELSE), (node.otherwise, Flow.END_IF):
            # What a branch computes goes straight into the output.
            made = {inner.result.buffer for inner in branch.nodes if isinstance(inner, Producer)}
            pairs = zip(branch.results, node.outputs, strict=True)
            direct = {own.buffer: out.buffer for own, out in pairs if own.buffer in made and own.shape == out.shape}
            branch = renamed(branch, {own: out for own, out in direct.items() if own.size == out.size})
            yield from self.steps(branch)
            yield from _copies(branch.results, node.outputs, node.origin)
            yield Control(end)

    def _loop(self, node: Loop) -> Iterator[Step]:
        counter, origin = node.counter, node.origin
        yield from (_assign(size.symbol, size.initial, node) for size in node.sizes)
        yield from _copies(node.initial, node.carried, origin)
        yield _assign(counter, 0, node)
        yield Control(Flow.LOOP, counter=counter)
        yield from self._test(Flow.WHILE, node.proceed, origin)
        yield Compute(Check(apply("lt", counter, counter.bounds[1]), Status.OVER_BOUND, origin=origin))
        yield from self.steps(node.body)
        following, stacked = node.body.results[: len(node.carried)], node.body.results[len(node.carried) :]
        for value, target, offset in zip(stacked, node.stacked, node.offsets, strict=True):
            yield Copy(value, target.buffer, origin, offset)
        # The next sizes are checked before anything is copied, and all are read before any changes.
        upcoming = [Symbol(f"next_{size.symbol.name}", *bounds(size.symbol)) for size in node.sizes]
        yield from (_assign(symbol, size.next, node) for symbol, size in zip(upcoming, node.sizes, strict=True))
        yield from simultaneous_copies(following, node.carried, origin)
        yield from (_assign(size.symbol, symbol, node) for symbol, size in zip(upcoming, node.sizes, strict=True))
        yield _assign(counter, counter + 1, node)
        yield Control(Flow.END_LOOP)


def simultaneous_copies(sources: Sequence[View], targets: Sequence[View], origin: Origin) -> Iterator[Step]:
    """A source that is also another's target is set aside first."""
    overwritten: set[Buffer] = {target.buffer for target in targets}
    safe = [
        new_view(source.dtype, source.shape) if source.buffer in overwritten - {target.buffer} else source
        for source, target in zip(sources, targets, strict=True)
    ]
    yield from _copies(sources, safe, origin)
    yield from _copies(safe, targets, origin)


def _copies(sources: Sequence[View], targets: Sequence[View], origin: Origin) -> Iterator[Step]:
    for source, target in zip(sources, targets, strict=True):
        if source.buffer is not target.buffer:
            yield Copy(source, target.buffer, origin)


def _assign(symbol: Symbol, value: Dim, node: Node) -> Step:
    return Compute(Measure(symbol, lift(value), origin=node.origin))
