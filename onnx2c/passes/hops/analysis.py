"""Which nodes can compute only what is new, and what stops the others."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx2c.ir import dims
from onnx2c.ir.dtypes import bits
from onnx2c.ir.layers import Layer
from onnx2c.ir.nodes import Graph, Loop, Map, Node, Origin
from onnx2c.ir.scalar import Expr, Load, loads, operands_of
from onnx2c.ir.uses import parts, reads, symbols_defined, symbols_in
from onnx2c.ir.views import Buffer, View
from onnx2c.passes.hops.expressions import loop_slide, map_slide
from onnx2c.passes.hops.layers import is_cut_otherwise, layer_slide, with_views
from onnx2c.passes.hops.timelines import Obstacle, Signals, Slide, whole_axis
from onnx2c.passes.patterns.elementwise import element_of

_NO_PADDING = "train it with no padding on the time axis"


@dataclass
class Analysis:
    nodes: list[Node] = field(default_factory=list)  # the graph's, with the copies that its layers need
    slides: dict[Node, Slide] = field(default_factory=dict)
    obstacles: dict[Node, Obstacle] = field(default_factory=dict)
    # Of each tensor of a fixed window: the first element that any node reads, and that any recomputed node reads.
    first_needed: dict[Buffer, int] = field(default_factory=dict)
    first_recalled: dict[Buffer, int] = field(default_factory=dict)
    sees_past: bool = False  # whether a row that is read has the past in place of padding


def analyse_endless(graph: Graph, signals: Signals) -> Analysis:
    """Whatever touches a signal or its length and does not slide has an obstacle. Adds the results to `signals`."""
    found = Analysis()
    for node in _with_copies(graph, signals, found):
        if _reads_signal(node, signals):
            _try(node, signals, found)
            if node in found.slides and not _keeps_pace(found.slides[node], signals):
                _stop(node, whole_axis(), signals, found)
        elif symbols_in(node) & signals.lengths.keys():
            found.obstacles[node] = Obstacle("it depends on the length of the signal")
    return found


def analyse_window(graph: Graph, signals: Signals, *, through_padding: bool, depth: int | None) -> Analysis:
    """Only the first `depth` nodes slide, if that is given. Adds the results to `signals`."""
    found, constant = Analysis(), set[Buffer]()
    for node in _with_copies(graph, signals, found):
        varying = [buffer for buffer in reads(node) if buffer.data is None and buffer not in constant]
        if not varying and symbols_in(node) <= set(symbols_defined(node)):
            constant.update(view.buffer for view in node.results)
        elif any(buffer not in signals.timelines for buffer in varying):
            found.obstacles[node] = Obstacle("it also reads a tensor that is not cached")
        elif varying:
            _try(node, signals, found)
            if node in found.slides and (obstacle := _in_window(found.slides[node])):
                _stop(node, obstacle, signals, found)
            elif node in found.slides and depth is not None and len(found.slides) > depth:
                _stop(node, Obstacle("a deeper cache does not fit in the RAM", "allow more with --ram"), signals, found)
    _stop_inexact(graph, signals, found, through_padding)
    found.obstacles = {node: why for node, why in found.obstacles.items() if _reads_signal(node, signals)}
    sliding = {reach.source for slide in found.slides.values() for reach in slide.reaches}
    for node in [node for node, slide in found.slides.items() if sliding.isdisjoint(slide.results)]:
        if _only_widens(node):  # the cache is smaller before it
            _stop(node, None, signals, found)
    _stop_inexact(graph, signals, found, through_padding)
    return found


def _stop_inexact(graph: Graph, signals: Signals, found: Analysis, through_padding: bool) -> None:
    """A node that stops needs whole windows from those before it, which may stop them in turn."""
    while inexact := _find_needs(graph, signals, found, through_padding):
        for node, obstacle in inexact.items():
            _stop(node, obstacle, signals, found)
        for node, slide in list(found.slides.items()):
            if any(reach.source not in signals.timelines for reach in slide.reaches):
                _stop(node, None, signals, found)


def copy_of(view: View, origin: Origin) -> Map:
    """If it slides, its result is time-major by the positions of this very view."""
    return Map.of(view.shape, lambda *at: element_of(view, at), origin)


def _with_copies(graph: Graph, signals: Signals, found: Analysis) -> Iterator[Node]:
    for node in graph.nodes:
        views = [operand.view for operand in node.operands] if isinstance(node, Layer) else []
        moving = ((view, signals.timelines.get(view.buffer)) for view in views)
        copies = {view: copy_of(view, node.origin) for view, line in moving if line and is_cut_otherwise(view, line)}
        for part in *copies.values(), with_views(node, {view: copy.result for view, copy in copies.items()}):
            found.nodes.append(part)
            yield part


def _reads_signal(node: Node, signals: Signals) -> bool:
    return any(buffer in signals.timelines for buffer in reads(node))


def _try(node: Node, signals: Signals, found: Analysis) -> None:
    try:
        if not symbols_in(node) <= {*symbols_defined(node), *signals.lengths}:
            raise Obstacle("it depends on a size that varies", "pin that dimension with --dim")
        if any(bits(view.dtype) < 8 for view in node.results):
            raise Obstacle("its elements are smaller than a byte")
        if isinstance(node, Layer):
            slide = layer_slide(node, signals)
        elif isinstance(node, Map):
            slide = map_slide(node, signals)
        elif isinstance(node, Loop):
            slide = loop_slide(node, signals)
        else:
            raise whole_axis()
    except Obstacle as obstacle:
        found.obstacles[node] = obstacle
    else:
        found.slides[node] = slide
        signals.timelines.update(slide.results)


def _stop(node: Node, obstacle: Obstacle | None, signals: Signals, found: Analysis) -> None:
    for result in found.slides.pop(node).results:
        del signals.timelines[result]
    if obstacle:
        found.obstacles[node] = obstacle


def _keeps_pace(slide: Slide, signals: Signals) -> bool:
    """Whether its result ends about where its sources do, unlike a Tile or a Concat along time."""
    overhangs = (slide.height * reach.stride - reach.source.size for reach in slide.reaches)
    return all(signals.steady(overhang) is not None for overhang in overhangs)


def _in_window(slide: Slide) -> Obstacle | None:
    height = dims.upper(slide.height)
    if any((height - 1) * reach.stride + reach.high > dims.upper(reach.source.size) for reach in slide.reaches):
        return Obstacle("it pads the end of the window", f"{_NO_PADDING}, or with padding only at the start")
    if slide.count >= height:
        return whole_axis() if height == 1 else Obstacle("each hop renews all its result")
    return None


def _find_needs(graph: Graph, signals: Signals, found: Analysis, through_padding: bool) -> dict[Node, Obstacle]:
    """Returns the nodes that must not slide after all. Near padding a row is inexact, but that is no harm if unread."""
    recalled = {view.buffer: 0 for view in graph.results if view.buffer in signals.timelines}
    for node in found.nodes:
        for buffer, first in () if node in found.slides else _first_reads(node, signals):
            recalled[buffer] = min(first, recalled.get(buffer, first))
    needed, inexact = dict(recalled), dict[Node, Obstacle]()
    found.sees_past = False
    for node, slide in reversed(found.slides.items()):
        rows = (needed.get(result, 0) * slide.count // line.advance for result, line in slide.results.items())
        row = min(rows, default=0)
        is_exact = not slide.settled or row >= slide.settled
        found.sees_past |= not is_exact
        if not is_exact and not (through_padding and slide.is_padded):
            inexact[node] = _unsettled(slide)
        for reach in slide.reaches:
            first = row * reach.stride + reach.low
            first = first if through_padding else max(first, 0)
            needed[reach.source] = min(first, needed.get(reach.source, first))
    found.first_needed, found.first_recalled = needed, recalled
    return inexact


def _unsettled(slide: Slide) -> Obstacle:
    if not slide.is_padded:
        return Obstacle("it pads the end of the window, or joins tensors along time", _NO_PADDING)
    remedy = f"add --hop-through-padding, which changes the answer, or {_NO_PADDING}"
    return Obstacle("it pads the start of the window", remedy)


def _only_widens(node: Node) -> bool:
    operands = operands_of(node.body, "dequantize") or operands_of(node.body, "cast") if isinstance(node, Map) else ()
    return bool(operands) and isinstance(operands[0], Load) and bits(operands[0].dtype) < bits(node.results[0].dtype)


def _first_reads(node: Node, signals: Signals) -> Iterator[tuple[Buffer, int]]:
    for part in parts(node):
        if isinstance(part, View) and part.buffer in signals.timelines:
            yield part.buffer, 0
        for load in loads(part) if isinstance(part, Expr) else ():
            if timeline := signals.timelines.get(load.buffer):
                within = load.offset if timeline.outer == 1 else load.offset % (load.buffer.size // timeline.outer)
                first = min(max(dims.lower(within), 0), dims.upper(load.buffer.size) // timeline.outer - 1)
                yield load.buffer, first // timeline.inner * timeline.inner * timeline.outer
