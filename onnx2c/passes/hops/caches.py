"""Give the state that a model carries by itself the delay lines that `--hop` would.

A cache that drops its oldest positions as it gains new ones becomes a ring. A state that is only the dequantised form
of integers is held as those integers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Index
from onnx2c.ir.dtypes import STRING, bits
from onnx2c.ir.nodes import Graph, Map, Node, Origin, positions
from onnx2c.ir.program import Program
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Const, Expr, Load, operands_of, walk
from onnx2c.ir.state import State, StateStorage
from onnx2c.ir.uses import Uses, symbols_in
from onnx2c.ir.views import Buffer, View, flatten, new_view
from onnx2c.passes.hops.readers import read_in_place
from onnx2c.passes.hops.run import HopRun
from onnx2c.passes.hops.timelines import Signals, Timeline
from onnx2c.passes.patterns.elementwise import element_of
from onnx2c.passes.simplify.layout import settle_layout


@dataclass(frozen=True)
class _FixedState:
    """A state that has one shape, and one value in all its elements after a reset."""

    record: State
    held: View
    result: int  # the graph's result that it is in the next run
    zero: Const
    is_narrowed: bool = False


@dataclass(frozen=True)
class _Cache:
    """A Map whose first positions on an axis are the last ones that it had in the run before."""

    window: Map
    axis: int
    old: int
    fill: Const


def with_compact_state(program: Program) -> Program:
    """A state that becomes a delay line leaves the inputs. Its output stays only if it is shown."""
    graph, fixed = program.graph, []
    for given in _fixed_states(program):
        graph, state = _narrowed(graph, given)
        fixed.append(state)
    graph = graph if graph is program.graph else settle_layout(graph)
    caches = _caches_of(fixed, graph)
    delayed = {state.record for state in fixed if state.is_narrowed or state in caches}
    if not delayed:
        return program

    run = HopRun(Signals())
    for state in fixed:
        if state.is_narrowed and state not in caches:
            run.feed_back(graph.results[state.result], state.held, state.zero, Origin("State", state.record.input))
    windows: dict[Node, _Cache] = {cache.window: cache for cache in caches.values()}
    for node in graph.nodes:
        if node in windows:
            _emit(windows[node], run)
        else:
            run.nodes.append(node)

    needed = set(program.output_names[: program.shown_outputs])
    needed |= {state.output for state in program.states if state not in delayed}
    outputs = {name: view for name, view in zip(program.output_names, graph.results, strict=False) if name in needed}
    gone = {state.input for state in delayed}
    return replace(
        program,
        graph=read_in_place(run.graph(list(outputs.values()))),
        inputs=tuple(port for port in program.inputs if port.name not in gone),
        output_names=tuple(outputs),
        states=tuple(replace(s, storage=StateStorage.DELAY_LINE) if s in delayed else s for s in program.states),
    )


def _fixed_states(program: Program) -> Iterator[_FixedState]:
    """A pair that does not match is left for the planner to refuse."""
    if len(set(program.output_names)) < len(program.output_names):
        return
    states = {state.input: state for state in program.states}
    for port in program.inputs:
        if not (state := states.get(port.name)):
            continue
        view, result = port.view, program.output_names.index(state.output)
        following = program.graph.results[result]
        is_fixed = (view.dtype, view.shape) == (following.dtype, following.shape) and not symbols_in(view)
        has_bytes = view.size != 0 and view.dtype != STRING and bits(view.dtype) >= 8
        if is_fixed and has_bytes and len(values := set(state.initial.flat)) == 1:
            yield _FixedState(state, view, result, algebra.const(values.pop(), view.dtype))


def _caches_of(states: list[_FixedState], graph: Graph) -> dict[_FixedState, _Cache]:
    """A window has one ring. If several states could be its cache, the last one is."""
    uses, by_window = Uses(graph), {}
    for state in states:
        if cache := _as_cache(state, graph.results[state.result], uses):
            by_window[cache.window] = state, cache
    return dict(by_window.values())


def _narrowed(graph: Graph, state: _FixedState) -> tuple[Graph, _FixedState]:
    """If the state can be held as integers, the graph gains those as a result, and reads it by dequantising them."""
    following = Uses(graph).producer.get(graph.results[state.result].buffer)
    if not isinstance(following, Map) or not (operands := operands_of(following.body, "dequantize")):
        return graph, state
    levels, scale, zero = operands
    if not isinstance(scale, Const) or not isinstance(zero, Const) or state.zero.value or bits(levels.dtype) < 8:
        return graph, state

    def dequantized(source: View, target: View, origin: Origin) -> Map:
        node = Map.of(target.shape, lambda *at: algebra.dequantize(element_of(source, at), scale, zero), origin)
        return replace(node, result=target)

    held = new_view(levels.dtype, state.held.shape)
    stored = replace(following, result=new_view(levels.dtype, following.result.shape), body=levels)
    split = stored, dequantized(stored.result, following.result, following.origin)
    nodes = [part for node in graph.nodes for part in (split if node is following else [node])]
    first = dequantized(held, state.held, Origin("State", state.record.input))
    narrow = _FixedState(state.record, held, len(graph.results), zero, is_narrowed=True)
    return Graph((first, *nodes), (*graph.results, stored.result)), narrow


def _as_cache(state: _FixedState, following: View, uses: Uses) -> _Cache | None:
    held, window, producer = state.held.buffer, uses.sole_reader(state.held.buffer), uses.producer.get(following.buffer)
    if not isinstance(window, Map) or not isinstance(producer, Map) or symbols_in(window):
        return None

    def next_element(buffer: Buffer, offset: Dim) -> Expr:
        return algebra.load(following.buffer, offset) if producer is window else producer.at_offset(offset)

    for axis, old in _seams(window):
        shape = window.result.shape
        before, new = positions([*shape[:axis], old, *shape[axis + 1 :]]), shape[axis] - old
        past, later = window.at(before), [*before[:axis], before[axis] + new, *before[axis + 1 :]]
        fill = Rewriter(buffers={held}, read=lambda *_: state.zero).expr(past)
        is_shifted = Rewriter(buffers={held}, read=next_element).expr(past) is Load(
            window.result.buffer, flatten(later, shape)
        )
        if is_shifted and isinstance(fill, Const) and held not in _fresh(window, axis, old).body.buffers:
            return _Cache(window, axis, old, fill)
    return None


def _seams(window: Map) -> Iterator[tuple[int, int]]:
    """Each axis and position at which a Concat changes its source."""
    gaps = [gap for gap in map(algebra.gap_of, walk(window.body)) if gap is not None]
    for axis, index in enumerate(window.position):
        for seam in (index - gap for gap in gaps if isinstance(index, Index)):
            if isinstance(seam, int) and 0 < seam < dims.upper(window.result.shape[axis]):
                yield axis, seam


def _fresh(window: Map, axis: int, old: int) -> Map:
    """A Map of just the window's new positions, with time as its first axis."""
    shape = window.result.shape

    def element(position: Dim, *others: Dim) -> Expr:
        return window.at([*others[:axis], old + position, *others[axis:]])

    return Map.of([shape[axis] - old, *shape[:axis], *shape[axis + 1 :]], element, window.origin)


def _emit(cache: _Cache, run: HopRun) -> None:
    whole, fresh = cache.window.result, _fresh(cache.window, cache.axis, cache.old)
    run.nodes.append(fresh)
    run.signals.timelines[whole.buffer] = Timeline.of(whole.shape, cache.axis, dims.upper(fresh.result.shape[0]))
    run.define(whole.buffer, fresh.result, dims.upper(whole.size - fresh.result.size), fresh.origin, cache.fill)
    run.put_together(whole.buffer)
