"""Run primitives in NumPy. This is the constant folder, the check on every pass, and the reference for each layer."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Atom, Dim, Index, Symbol, Variable
from onnx2c.ir.dtypes import DOUBLE, INT32, INT64, Array, is_float
from onnx2c.ir.layers import Layer
from onnx2c.ir.nodes import Check, Graph, If, Loop, Map, Measure, Node, Sort, Update
from onnx2c.ir.operations import OPERATIONS, compute
from onnx2c.ir.program import Program
from onnx2c.ir.scalar import (
    MOST_SUMMED_IN_ORDER,
    Apply,
    Computed,
    Const,
    Expr,
    Guard,
    Load,
    Reduce,
    Select,
    Size,
    Status,
    walk,
)
from onnx2c.ir.state.delay_lines import DelayLine, Keep, Recall, Splice
from onnx2c.ir.views import Buffer, View

_CHUNK = 1 << 21  # elements worked on at once, which bounds the memory used


class RunError(Exception):
    """The generated code would return `status` here."""

    def __init__(self, status: Status) -> None:
        super().__init__(status.name)
        self.status = status


class Evaluator:
    def __init__(self, memory: Mapping[Buffer, Array] | None = None, symbols: Mapping[Symbol, int] | None = None):
        self.memory = dict(memory or {})  # flat
        self.symbols: dict[Variable, Any] = {symbol: value for symbol, value in (symbols or {}).items()}  # noqa: C416
        self.pasts: dict[DelayLine, Array] = {}  # these outlast a run

    def past(self, line: DelayLine) -> Array:
        """What a delay line holds, oldest first."""
        return self.pasts.get(line, np.full(line.length, self.tabulate([], line.fill), line.fill.dtype))

    def flat(self, buffer: Buffer) -> Array:
        if isinstance(buffer, Splice):
            return self.tabulate([at := Index(buffer.size)], buffer.element(at))
        return self.memory[buffer] if buffer.data is None else buffer.data

    def size(self, dim: Dim) -> int:
        return int(dims.value_of(dim, self.symbols.__getitem__))

    def array(self, view: View) -> Array:
        shape = [self.size(extent) for extent in view.shape]
        return self.flat(view.buffer)[: self.size(view.size)].reshape(shape)

    def scalar(self, expr: Expr) -> Array:
        return _Grid(self, self.symbols).value(expr)

    def tabulate(self, position: Sequence[Dim], expr: Expr) -> Array:
        """The expression at every value of the indices in `position`, which has 0 for an axis of extent 1."""
        extents = [self.size(at.extent) if isinstance(at, Index) else 1 for at in position]
        result = np.empty(extents, expr.dtype)
        for window in _chunks(extents, _CHUNK // max(repeats(expr), 1)) if result.size else ():
            ranges = np.ix_(*(np.arange(n)[part] for n, part in zip(extents, window, strict=True)))
            pairs = zip(position, ranges, strict=True)
            known: dict[Variable, Any] = {at: steps for at, steps in pairs if isinstance(at, Index)}
            values = _Grid(self, {**self.symbols, **known}, len(extents)).value(expr)
            np.copyto(result[window] if window else result, values)
        return result

    def run(self, graph: Graph) -> list[Array]:
        for node in graph.nodes:
            self.run_node(node)
        return [self.array(view) for view in graph.results]

    def run_node(self, node: Node) -> None:
        if isinstance(node, Map):
            self._store(node.result, self.tabulate(node.position, node.body))
        elif isinstance(node, Layer):
            self._store(node.result, node.evaluate([self.array(each.view) for each in node.operands], self.size))
        elif isinstance(node, Update):
            self._store(node.result, np.resize(self.array(node.initial), self.size(node.result.size)))
            self._update(node, node.indices)
        elif isinstance(node, Sort):
            order = _sorted_positions(self.array(node.source), node.descending)
            self._store(node.result, order[:, : self.size(node.result.shape[1])])
        elif isinstance(node, Measure):
            self._assign(node.symbol, int(self.scalar(node.value)))
        elif isinstance(node, Check):
            if not self.scalar(node.condition):
                raise RunError(node.status)
        elif isinstance(node, Recall):
            signal = np.concatenate(
                [self.past(node.line), *([self.array(node.fresh).reshape(-1)] if node.fresh else [])]
            )
            self._store(node.result, signal[node.line.length - node.back :][: self.size(node.result.size)])
        elif isinstance(node, Keep):
            self.pasts[node.line] = np.append(self.past(node.line), self.array(node.fresh))[-node.line.length :]
        elif isinstance(node, If):
            values = self.run(node.then if self.scalar(node.condition) else node.otherwise)
            self._store_all(node.outputs, values)
        else:
            assert isinstance(node, Loop)
            self._loop(node)

    def _store(self, view: View, array: Array) -> None:
        self.memory[view.buffer] = array.reshape(-1)

    def _store_all(self, views: Sequence[View], arrays: Sequence[Array]) -> None:
        for view, array in zip(views, arrays, strict=True):
            self._store(view, array)

    def _assign(self, symbol: Symbol, value: int) -> None:
        if not symbol.bounds[0] <= value <= symbol.bounds[1]:
            raise RunError(Status.OVER_BOUND if value > symbol.bounds[1] else Status.BAD_VALUE)
        self.symbols[symbol] = value

    def _update(self, node: Update, indices: Sequence[Index]) -> None:
        if indices:
            for at in range(self.size(indices[0].extent)):
                self.symbols[indices[0]] = at
                self._update(node, indices[1:])
        elif (point := _Grid(self, self.symbols)).value(node.condition):
            offset = int(point.value(node.offset))
            assert 0 <= offset < self.size(node.result.size), f"a store lies outside {node.result.buffer}"
            self.memory[node.result.buffer][offset] = point.value(node.value)[()]

    def _loop(self, node: Loop) -> None:
        self._store_all(node.carried, [self.array(view) for view in node.initial])
        self._store_all(node.stacked, [np.zeros(dims.upper(view.buffer.size), view.dtype) for view in node.stacked])
        self.symbols[node.counter] = 0
        for size in node.sizes:
            self._assign(size.symbol, self.size(size.initial))
        while self.scalar(node.proceed):
            if self.size(node.counter) == node.counter.bounds[1]:
                raise RunError(Status.OVER_BOUND)
            values = self.run(node.body)
            for view, offset, value in zip(node.stacked, node.offsets, values[len(node.carried) :], strict=True):
                self.memory[view.buffer][self.size(offset) :][: value.size] = value.reshape(-1)
            self._store_all(node.carried, values[: len(node.carried)])
            for size, extent in [(size, self.size(size.next)) for size in node.sizes]:
                self._assign(size.symbol, extent)
            self.symbols[node.counter] += 1


class _Grid:
    """Evaluates expressions at many positions at once: each index is an array along an axis of its own."""

    def __init__(self, evaluator: Evaluator, known: Mapping[Variable, Any], rank: int = 0) -> None:
        self._evaluator, self._known, self._rank = evaluator, known, rank
        self._active: Any = True  # the positions whose value is used; a guard can fail only there
        self._values: MutableMapping[Expr, Array] = {}

    def value(self, expr: Expr) -> Array:
        if expr not in self._values:
            self._values[expr] = self._computed(expr)
        return self._values[expr]

    def _dim(self, dim: Dim) -> Any:
        return dims.value_of(dim, self._leaf)

    def _leaf(self, atom: Atom) -> Any:
        if isinstance(atom, Computed):
            return self.value(atom.value).astype(INT64)
        assert isinstance(atom, Variable)
        return self._known[atom]

    def _where(self, condition: Any) -> _Grid:
        inner = _Grid(self._evaluator, self._known, self._rank)
        inner._active, inner._values = self._active & condition, dict(self._values)
        return inner

    def _computed(self, expr: Expr) -> Array:
        if isinstance(expr, Const):
            return expr.value
        if isinstance(expr, Size):
            return np.asarray(self._dim(expr.dim)).astype(expr.dtype)
        if isinstance(expr, Load):
            data, offset = self._evaluator.flat(expr.buffer), self._dim(expr.offset)
            if np.min(offset) < 0 or np.max(offset) >= data.size:
                is_outside = (offset < 0) | (offset >= data.size)
                assert not np.any(self._active & is_outside), f"a load lies outside {expr.buffer}"
            return (
                np.asarray(data.take(offset, mode="clip"), expr.dtype) if data.size else algebra.zero(expr.dtype).value
            )
        if isinstance(expr, Apply):
            return compute(expr.operation, expr.dtype, *map(self.value, expr.operands))
        if isinstance(expr, Select):
            chosen = self.value(expr.condition)
            return np.where(chosen, self._where(chosen).value(expr.then), self._where(~chosen).value(expr.otherwise))
        if isinstance(expr, Guard):
            if np.any(self._active & ~self.value(expr.condition)):
                raise RunError(expr.status)
            return self.value(expr.value)
        assert isinstance(expr, Reduce)
        return self._reduced(expr)

    def _reduced(self, expr: Reduce) -> Array:
        terms = self._terms(expr, expr.indices)
        if expr.operation in algebra.SEARCHES:
            return np.asarray(getattr(np, expr.operation)(terms, axis=0), expr.dtype)
        operation = OPERATIONS[expr.operation]
        assert isinstance(operation, np.ufunc)
        with np.errstate(all="ignore"):
            if expr.operation != "add" or not is_float(expr.dtype):
                return np.asarray(operation.reduce(terms, axis=0, dtype=expr.dtype))
            if len(terms) > MOST_SUMMED_IN_ORDER:
                return np.asarray(terms.sum(axis=0, dtype=DOUBLE), expr.dtype)
            # In the order of the C, which decides whether the sum overflows on the way. It starts from +0.
            return np.asarray(np.add.accumulate(terms, axis=0)[-1] + np.zeros((), expr.dtype))

    def _terms(self, expr: Reduce, indices: Sequence[Index]) -> Array:
        """The terms of a reduction in order, along a new first axis."""
        if not indices:
            value = self.value(expr.body)
            return value.reshape((1,) * (self._rank + 1 - value.ndim) + value.shape)
        extent = np.asarray(self._dim(indices[0].extent))  # it may differ from position to position
        steps = np.arange(max(int(extent.max(initial=0)), 1)).reshape(-1, *[1] * self._rank)
        inner = self._where(steps < extent)
        inner._known, inner._rank = {**self._known, indices[0]: steps}, self._rank + 1
        nothing = algebra.identity(algebra.combination(expr), expr.body.dtype).value
        terms = np.where(steps < extent, inner._terms(expr, indices[1:]), nothing).swapaxes(0, 1)
        return terms.reshape(terms.shape[0] * terms.shape[1], *terms.shape[2:])


def repeats(expr: Expr) -> int:
    """How often its innermost part is evaluated for one value, at most."""
    reductions = [part for part in walk(expr) if isinstance(part, Reduce)]
    return max((dims.upper(dims.product(i.extent for i in r.indices)) * repeats(r.body) for r in reductions), default=1)


def _chunks(extents: Sequence[int], most: int) -> Iterator[tuple[slice, ...]]:
    """Cut a box into boxes of at most `most` positions."""
    if not extents:
        yield ()
        return
    step = max(most // int(np.prod(extents[1:])), 1)
    for start in range(0, extents[0], step):
        for rest in _chunks(extents[1:], most):
            yield (slice(start, start + step), *rest)


def _sorted_positions(rows: Array, descending: bool) -> Array:
    keys = rows.astype(float) if is_float(rows.dtype) else rows
    if not descending:
        return np.argsort(keys, axis=1, kind="stable").astype(INT32)
    return np.asarray(rows.shape[1] - 1 - np.argsort(keys[:, ::-1], axis=1, kind="stable")[:, ::-1], INT32)


def bind_inputs(program: Program, inputs: Sequence[Array], earlier: Evaluator | None = None) -> Evaluator:
    """An evaluator that holds the inputs, with the dimensions that their shapes give, and what `earlier` has kept."""
    evaluator = Evaluator()
    evaluator.pasts = dict(earlier.pasts if earlier else {})
    for port, array in zip(program.inputs, inputs, strict=True):
        evaluator.memory[port.view.buffer] = np.asarray(array, port.view.dtype).reshape(-1)
        for dim, extent in zip(port.view.shape, np.shape(array), strict=True):
            is_inside = dims.lower(dim) <= extent <= dims.upper(dim)
            if not is_inside or (isinstance(dim, Symbol) and evaluator.symbols.setdefault(dim, extent) != extent):
                raise RunError(Status.BAD_DIM)
    return evaluator


def run_program(program: Program, inputs: Sequence[Array]) -> list[Array]:
    return bind_inputs(program, inputs).run(program.graph)
