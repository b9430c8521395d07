"""Give the state that a model carries by itself the delay lines that `--hop` would.

A cache that drops its oldest positions as it gains new ones becomes a ring. A state that is only the dequantised form
of integers is held as those integers.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from onnx2c.errors import quoted
from onnx2c.frontend.rewrite.outputs import as_item
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Index
from onnx2c.ir.dtypes import STRING, bits
from onnx2c.ir.nodes import Graph, Map, Node, Origin, positions
from onnx2c.ir.program import Program
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Const, Expr, Load, operands_of, walk
from onnx2c.ir.uses import Uses, symbols_in
from onnx2c.ir.views import Buffer, View, flatten, new_view
from onnx2c.options import Options
from onnx2c.passes.hops.readers import read_in_place
from onnx2c.passes.hops.run import HopRun
from onnx2c.passes.hops.timelines import Signals, Timeline
from onnx2c.passes.patterns.elementwise import element_of
from onnx2c.passes.simplify.layout import settle_layout

_WORTH_A_WARNING = 512  # bytes


@dataclass(frozen=True)
class _State:
    name: str  # of the input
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


def with_compact_state(program: Program, options: Options) -> Program:
    """A state that becomes a delay line leaves the inputs for `Program.delayed`. Its output stays if it is seen."""
    pairs = {**options.state, **{name: variable.output for name, variable in program.variables.items()}}
    unlisted = (name for name in options.state.values() if options.only_output and name not in options.only_output)
    program = replace(program, unlisted=tuple(unlisted))
    graph, states = program.graph, []
    for given in _fixed_states(program, pairs):
        graph, state = _narrowed(graph, given)
        states.append(state)
    graph = graph if graph is program.graph else settle_layout(graph)
    uses, run = Uses(graph), HopRun(Signals(frozenset()))
    caches = {state: cache for state in states if (cache := _as_cache(state, graph.results[state.result], uses))}
    caches = dict({cache.window: (state, cache) for state, cache in caches.items()}.values())
    delayed = {state.name: pairs[state.name] for state in states if state.is_narrowed or state in caches}
    if not delayed:
        return program
    for state in (state for state in states if state.is_narrowed and state not in caches):
        run.feed_back(graph.results[state.result], state.held, state.zero, Origin("State", state.name))
    windows: dict[Node, _Cache] = {cache.window: cache for cache in caches.values()}
    for node in graph.nodes:
        if node in windows:
            _emit(windows[node], run)
        else:
            run.nodes.append(node)
    needed = {*program.output_names[: program.shown_outputs], *(pairs[name] for name in pairs if name not in delayed)}
    outputs = {name: view for name, view in zip(program.output_names, graph.results, strict=False) if name in needed}
    return replace(
        program,
        graph=read_in_place(run.graph(list(outputs.values()))),
        inputs=tuple(port for port in program.inputs if port.name not in delayed),
        output_names=tuple(outputs),
        delayed=delayed,
        warnings=(*program.warnings, *_copy_warnings(outputs, delayed, program)),
    )


def _copy_warnings(outputs: Mapping[str, View], delayed: Mapping[str, str], program: Program) -> Iterator[str]:
    copies = {
        name: view.buffer.byte_size(program.string_bytes) for name, view in outputs.items() if name in delayed.values()
    }
    others = [name for name in program.output_names[: program.shown_outputs] if name not in copies]
    if others and sum(copies.values()) >= _WORTH_A_WARNING:
        yield (
            f"each run also copies the state into {', '.join(map(quoted, copies))}, which takes time and "
            f"{sum(copies.values()):,} bytes of the arena. If you do not read that, add "
            f"{' '.join(f'--only-output {as_item(name)}' for name in others)}"
        )


def _fixed_states(program: Program, pairs: Mapping[str, str]) -> Iterator[_State]:
    """Those that have one shape, and one value after a reset. The planner refuses a pair that does not match."""
    for port in program.inputs:
        if pairs.get(port.name) not in program.output_names or len(set(program.output_names)) < len(
            program.output_names
        ):
            continue
        view, result = port.view, program.output_names.index(pairs[port.name])
        following, variable = program.graph.results[result], program.variables.get(port.name)
        if (view.dtype, view.shape) != (following.dtype, following.shape) or symbols_in(view) or view.size == 0:
            continue
        if view.dtype != STRING and bits(view.dtype) >= 8:
            zeros = set(variable.initial.flat) if variable else {program.state_zeros.get(port.name, 0)}
            yield from (_State(port.name, view, result, algebra.const(z, view.dtype)) for z in zeros if len(zeros) == 1)


def _narrowed(graph: Graph, state: _State) -> tuple[Graph, _State]:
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
    first = dequantized(held, state.held, Origin("State", state.name))
    narrow = _State(state.name, held, len(graph.results), zero, is_narrowed=True)
    return Graph((first, *nodes), (*graph.results, stored.result)), narrow


def _as_cache(state: _State, following: View, uses: Uses) -> _Cache | None:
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
    """Its new positions, time-major."""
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
