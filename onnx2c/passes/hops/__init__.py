"""`--hop`: turn a program of a whole window, or of a whole signal, into one that computes only what is new."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.hops import Hop, Stop
from onnx2c.ir.nodes import Check, Graph, Map, Node, Origin
from onnx2c.ir.program import Input, Program
from onnx2c.ir.rewrite import substitute
from onnx2c.ir.scalar import Const, Expr
from onnx2c.ir.uses import reads, symbols_defined, symbols_in
from onnx2c.ir.views import Buffer, View, new_view
from onnx2c.passes.hops.analysis import Analysis, analyse_endless, analyse_window
from onnx2c.passes.hops.run import Run
from onnx2c.passes.hops.timelines import Obstacle, Signals, Slide, Timeline, whole_axis


def make_incremental(program: Program, hop: Hop) -> Program:
    signals = Signals(frozenset(axis.extent for axis in hop.axes if isinstance(axis.extent, Symbol)))
    run = Run(signals)
    inputs = tuple(_next_positions(port, hop, run) for port in program.inputs)
    results, hop = (_of_window if hop.is_window else _of_endless)(program, hop, run)
    return replace(
        program,
        graph=run.graph(results),
        inputs=inputs,
        fields={name: symbol for name, symbol in program.fields.items() if symbol not in signals.lengths},
        groups=tuple(group for group in program.groups if group.dim not in signals.lengths),
        hop=hop,
    )


def _next_positions(port: Input, hop: Hop, run: Run) -> Input:
    axis = next((axis for axis in hop.axes if axis.input == port.name), None)
    if axis is None:
        return port
    shape = [axis.size if number == axis.axis else dims.upper(n) for number, n in enumerate(port.view.shape)]
    given, whole, origin = new_view(port.view.dtype, shape, port.name), port.view.buffer, Origin("Hop", port.name)
    timeline = run.signals.timelines[whole] = Timeline.of(shape, axis.axis, axis.size)
    first = dims.upper(whole.size) - timeline.advance if hop.is_window else 0
    run.define(whole, run.swapped(given, timeline.outer, axis.size, origin), first, origin)
    return Input(port.name, given, tuple(shape))


def _emit(slide: Slide, run: Run, first_row: int) -> None:
    for (whole, timeline), fresh in zip(slide.results.items(), slide.emit(run, first_row), strict=True):
        run.define(whole, fresh, first_row * timeline.advance // slide.count, slide.node.origin)


def _of_window(program: Program, hop: Hop, run: Run) -> tuple[Sequence[View], Hop]:
    """Each node that slides computes the last rows of its window. The others read windows put together from caches."""
    graph, signals = program.graph, run.signals
    given = dict(signals.timelines)
    found = analyse_window(graph, signals, through_padding=hop.through_padding, depth=hop.depth)
    unread = dict(found.first_recalled)
    for node in graph.nodes:
        if slide := found.slides.get(node):
            _emit(slide, run, dims.upper(slide.height) - slide.count)
            continue
        for whole in filter(unread.__contains__, reads(node)):
            _put_together(whole, unread.pop(whole), run)
        run.nodes.append(node)
    for whole, first in unread.items():
        _put_together(whole, first, run)
    pasts = {whole: max(-found.first_needed.get(whole, 0), 0) for whole in given}
    runs = max((-(-(dims.upper(b.size) + pasts[b]) // timeline.advance) for b, timeline in given.items()), default=1)
    return graph.results, replace(
        hop,
        warmup_runs=runs - 1,
        incremental=tuple(found.slides),
        stops=tuple(Stop(node.origin, why.reason, _remedy(why, hop)) for node, why in found.obstacles.items()),
        sees_past=found.sees_past,
    )


def _put_together(whole: Buffer, first: int, run: Run) -> None:
    """Define a window by its cache, which starts at `first`. The Map only moves elements, so it costs nothing."""
    timeline, size = run.signals.timelines[whole], dims.upper(whole.size)
    cached = run.stretch(whole, first, size - first)

    def element(plane: Dim, position: Dim, inner: Dim) -> Expr:
        return algebra.load(cached.buffer, timeline.time_major(plane, position * timeline.inner + inner) - first)

    shape = timeline.outer, size // (timeline.outer * timeline.inner), timeline.inner
    run.nodes.append(replace(Map.of(shape, element, run.origin(whole)), result=View(whole, shape)))


def _of_endless(program: Program, hop: Hop, run: Run) -> tuple[Sequence[View], Hop]:
    """Each node computes the next rows that its sources allow, so one that looks ahead lags behind them."""
    signals = run.signals
    graph = Graph(tuple(node for node in program.graph.nodes if not _holds_for_hops(node, hop)), program.graph.results)
    found = analyse_endless(graph, signals)
    _refuse_whole_signals(graph, program.output_names, found, hop, signals)
    for node in graph.nodes:
        if slide := found.slides.get(node):
            ends = (run.first(r.source) + signals.timelines[r.source].advance for r in slide.reaches)
            last = min((end - reach.high) // reach.stride for end, reach in zip(ends, slide.reaches, strict=True))
            first_row = min(last + 1 - slide.count, 0)
            _emit(slide, run, first_row - first_row % slide.count if slide.needs_whole_runs else first_row)
        else:
            run.nodes.append(node)
    # Outputs wait for whole runs and for each other, so that all give their first positions in the same run.
    moving = {view.buffer: signals.timelines[view.buffer] for view in graph.results if view.buffer in signals.timelines}
    runs = max((-(run.first(whole) // timeline.advance) for whole, timeline in moving.items()), default=0)
    pairs = zip(program.output_names, graph.results, strict=True)
    results = [_next_outputs(name, view, runs, run) if view.buffer in moving else view for name, view in pairs]
    return results, replace(hop, warmup_runs=runs, incremental=tuple(found.slides))


def _holds_for_hops(node: Node, hop: Hop) -> bool:
    """Whether it only checks the length of a signal, and passes for whole hops."""
    if not isinstance(node, Check):
        return False
    lengths = [(axis.extent, axis.size) for axis in hop.axes if isinstance(axis.extent, Symbol)]
    cases = (substitute(node.condition, {n: n.bounds[0] + more * size for n, size in lengths}) for more in (0, 1))
    return all(isinstance(case, Const) and bool(case.value) for case in cases)


def _next_outputs(name: str, view: View, runs: int, run: Run) -> View:
    timeline, axes = run.signals.timelines[view.buffer], [k for k, n in enumerate(view.shape) if not isinstance(n, int)]
    one = Timeline.of(view.shape, axes[0], 1) if len(axes) == 1 else None
    if not one or (one.outer, one.inner) != (timeline.outer, timeline.inner) or timeline.advance % one.advance:
        raise CompileError(
            f"with --hop, the output {quoted(name)} does not grow by whole positions of one axis in each run. "
            "Drop the Reshape that makes it, or make the hop longer."
        )
    count = timeline.advance // one.advance
    rows = run.stretch(view.buffer, -runs * timeline.advance, timeline.advance)
    shape = tuple(count if k == axes[0] else n for k, n in enumerate(view.shape))
    return View(run.swapped(rows, count, timeline.outer, run.origin(view.buffer)).buffer, shape)


def _refuse_whole_signals(graph: Graph, names: Sequence[str], found: Analysis, hop: Hop, signals: Signals) -> None:
    """Names the first node that stands in the way of an output, or else of a check."""
    causes: dict[Buffer | Symbol, tuple[Node, Obstacle]] = {}
    checks = []
    for node in graph.nodes:
        inherited = next((causes[used] for used in (*reads(node), *symbols_in(node)) if used in causes), None)
        cause = inherited or ((node, found.obstacles[node]) if node in found.obstacles else None)
        if cause:
            causes |= dict.fromkeys([*(view.buffer for view in node.results), *symbols_defined(node)], cause)
            checks += [cause] * (not node.results)
        elif node in found.slides:
            last_state = Obstacle("its last state belongs to the end of the signal", "use its output for each step")
            causes |= {view.buffer: (node, last_state) for view in node.results if view.buffer not in signals.timelines}
    for name, view in zip(names, graph.results, strict=True):
        if view.buffer not in signals.timelines and symbols_in(view) & signals.lengths:
            causes.setdefault(view.buffer, (Node(origin=Origin("Output", name)), whole_axis()))
    lost = {name: causes[view.buffer] for name, view in zip(names, graph.results, strict=True) if view.buffer in causes}
    if not lost and not checks:
        return
    node, obstacle = [*lost.values(), *checks][0]
    kept = [f"--only-output {printable(name)}" for name in names if name not in lost] if lost else []
    window = " ".join(dict.fromkeys(f"--dim {printable(str(axis.extent))}=W" for axis in hop.axes))
    remedies = [_remedy(obstacle, hop), f"keep the other outputs with {' '.join(kept)}" * bool(kept)]
    remedy = ", or ".join([*filter(None, remedies), f"give it a window of W positions with {window}"])
    raise CompileError(
        f"{node.origin.operator} node {quoted(node.origin.name)} cannot run hop by hop on an endless signal: "
        f"{obstacle.reason}. {remedy[0].upper()}{remedy[1:]}."
    )


def _remedy(obstacle: Obstacle, hop: Hop) -> str:
    if obstacle.hop_factor == 1:
        return obstacle.remedy
    flags = dict.fromkeys(f"--hop {printable(axis.dimension)}={axis.size * obstacle.hop_factor}" for axis in hop.axes)
    return f"use {' '.join(flags)}, or a multiple"
