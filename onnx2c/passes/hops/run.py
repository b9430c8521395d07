"""The graph of one run, as it is built."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.nodes import Graph, Map, Measure, Node, Origin
from onnx2c.ir.scalar import Const, Expr
from onnx2c.ir.state.delay_lines import DelayLine, Keep, Recall
from onnx2c.ir.views import Buffer, View, flatten, new_view
from onnx2c.passes.hops.timelines import Reach, Signals, overlap

_CLOCK = Origin("Hop", "runs since the reset")


class Edge(NamedTuple):
    """Elements at one end of a window that depend on its padding, so that no cache can hold them."""

    elements: range
    computed: Callable[[], View]  # adds their nodes when it is first called, so that an unread edge costs nothing


@dataclass
class _Stream:
    """What each run computes of a tensor."""

    fresh: View
    # Its place in a fixed window, or in an endless signal during the first run. There it is negative behind a layer
    # that looks ahead, and positive behind padding, for which the line's fill then stands.
    first: int
    origin: Origin
    line: DelayLine
    is_padded: bool = False  # whether the line's fill stands for all that is before the signal's start


class HopRun:
    def __init__(self, signals: Signals) -> None:
        self.signals = signals
        self.nodes: list[Node] = []
        self._streams: dict[Buffer, list[_Stream]] = {}  # the tensor itself, then copies of it behind padding
        self._edges: dict[Buffer, Sequence[Edge]] = {}
        self._keeps: list[Node] = []
        self._clocks: dict[int, Symbol] = {}
        self._clock_nodes: list[Node] = []

    def graph(self, results: Sequence[View]) -> Graph:
        streams = {stream.line: stream for some in self._streams.values() for stream in some if stream.line.length}
        keeps = [Keep(line, stream.fresh, origin=stream.origin) for line, stream in streams.items()]
        return Graph((*self._clock_nodes, *self.nodes, *keeps, *self._keeps), tuple(results))

    def map(self, shape: Sequence[Dim], body: Callable[..., Expr], origin: Origin) -> View:
        node = Map.of(shape, body, origin)
        self.nodes.append(node)
        return node.result

    def swapped(self, view: View, first: Dim, second: Dim, origin: Origin) -> View:
        """[first, second, ...] as [second, first, ...]."""
        if 1 in (first, second):
            return view
        shape = first, second, view.size // (first * second)
        swapped = second, first, shape[2]
        return self.map(swapped, lambda j, i, k: algebra.load(view.buffer, flatten([i, j, k], shape)), origin)

    def define(self, tensor: Buffer, fresh: View, first: int, origin: Origin, fill: Const | None = None) -> None:
        line = DelayLine(tensor.name, algebra.zero(tensor.dtype) if fill is None else fill)
        self._streams[tensor] = [_Stream(fresh, first, origin, line)]

    def define_edges(self, tensor: Buffer, edges: Sequence[Edge]) -> None:
        """Between its edges a Pad only repeats its source, and then the two share one delay line."""
        self._edges[tensor] = edges
        (own,) = self._streams[tensor]
        own.line = next(first.line for first, *_ in self._streams.values() if first.fresh.buffer is own.fresh.buffer)

    def edges(self, tensor: Buffer) -> Sequence[Edge]:
        return self._edges.get(tensor, ())

    def cached(self, tensor: Buffer) -> range:
        """The elements of a fixed window that lie between its edges."""
        stream = self._streams[tensor][0]
        heads = (edge.elements.stop for edge in self.edges(tensor) if edge.elements.start == 0)
        return range(next(heads, 0), stream.first + dims.upper(stream.fresh.size))

    def first(self, tensor: Buffer) -> int:
        return self._streams[tensor][0].first

    def rows_ready(self, reach: Reach) -> int:
        """How many rows of a result the first run of an endless signal allows."""
        first = self.first(reach.source)
        first = min(first, 0) if reach.low < 0 else first  # as the stream behind padding has it
        return (first + self.signals.timelines[reach.source].advance - reach.high) // reach.stride + 1

    def origin(self, tensor: Buffer) -> Origin:
        return self._streams[tensor][0].origin

    def rows_read(self, reach: Reach, first_row: int, count: int, padding: Expr | None = None) -> View:
        read = reach.of_rows(range(first_row, first_row + count))
        return self.stretch(reach.source, read.start, len(read), padding)

    def stretch(self, tensor: Buffer, start: int, size: int, padding: Expr | None = None) -> View:
        """Elements of a signal. Those before its start are `padding`, if that is given."""
        stream = self._streams[tensor][0] if padding is None else self._padded(tensor, padding)
        back = stream.first - start
        assert size - back <= dims.upper(stream.fresh.size), "no run has computed those elements yet"
        if back == 0 and size == stream.fresh.size:
            return stream.fresh
        stream.line.length = max(stream.line.length, back)
        result, fresh = new_view(tensor.dtype, [size], tensor.name), stream.fresh if size > back else None
        self.nodes.append(Recall(result, stream.line, back, fresh, origin=stream.origin))
        return result

    def of_window(self, tensor: Buffer, wanted: range) -> View:
        """Elements of a fixed window, from its cache and its edges."""
        pieces = {edge.elements: edge.computed() for edge in self.edges(tensor) if overlap(edge.elements, wanted)}
        if cached := overlap(self.cached(tensor), wanted):
            pieces[cached] = self.stretch(tensor, cached.start, len(cached))
        if wanted in pieces:
            return pieces[wanted]

        def element(at: Dim) -> Expr:
            place = wanted.start + at
            last, *earlier = sorted(pieces, key=lambda piece: piece.start, reverse=True)
            value = algebra.load(pieces[last].buffer, place - last.start)
            for piece in earlier:
                own = algebra.load(pieces[piece].buffer, place - piece.start)
                value = algebra.select(algebra.apply("lt", place, piece.stop), own, value)
            return value

        return self.map([len(wanted)], element, self.origin(tensor))

    def put_together(self, whole: Buffer, first: int = 0) -> None:
        """Define a fixed window by its cache, which starts at `first`. Readers read through a Map that only moves."""
        timeline, size = self.signals.timelines[whole], dims.upper(whole.size)
        cached = self.of_window(whole, range(first, size))

        def element(plane: Dim, position: Dim, inner: Dim) -> Expr:
            return algebra.load(cached.buffer, timeline.time_major(plane, position * timeline.inner + inner) - first)

        shape = timeline.outer, size // (timeline.outer * timeline.inner), timeline.inner
        self.nodes.append(replace(Map.of(shape, element, self.origin(whole)), result=View(whole, shape)))

    def clock(self, most: int) -> Dim:
        """The number of runs since the reset. It stops at `most`, and so never wraps."""
        if most > 0 and most not in self._clocks:
            self._clocks[most] = symbol = Symbol("runs", 0, most)
            line = DelayLine(_CLOCK.name, algebra.zero(INT32), length=1, counts_to=most)
            before = new_view(INT32, [1])
            after = Map.of([1], lambda _: algebra.lift(dims.minimum(symbol + 1, most), INT32), _CLOCK)
            count = algebra.clip(algebra.load(before.buffer, 0), 0, most)
            self._clock_nodes += [Recall(before, line, 1, None, origin=_CLOCK), Measure(symbol, count, origin=_CLOCK)]
            self.nodes.append(after)
            self._keeps.append(Keep(line, after.result, origin=_CLOCK))
        return self._clocks.get(most, 0)

    def feed_back(self, value: View, before: View, fill: Const, origin: Origin) -> None:
        """Define `before` as what a tensor that is yet to be computed was in the run before."""
        line = DelayLine(origin.name, fill, dims.upper(value.size))
        self.nodes.append(Recall(before, line, line.length, None, origin=origin))
        self._keeps.append(Keep(line, value, origin=origin))

    def _padded(self, tensor: Buffer, padding: Expr) -> _Stream:
        streams = self._streams[tensor]
        if known := next((stream for stream in streams if stream.is_padded and stream.line.fill is padding), None):
            return known
        plain = streams[0]
        if plain.first == 0 and not plain.is_padded:
            plain.is_padded, plain.line.fill = True, padding
            return plain
        # If a layer before it looks ahead, its first runs give elements that lie before the start and mean nothing.
        advance, first = dims.upper(plain.fresh.size), min(plain.first, 0)
        start, source = self.clock(-(first // advance)) * advance + first, self.stretch(tensor, first, advance)

        def element(at: Dim) -> Expr:
            return algebra.select(algebra.apply("lt", start + at, 0), padding, algebra.load(source.buffer, at))

        fresh = self.map([advance], element, plain.origin)
        streams.append(_Stream(fresh, first, plain.origin, DelayLine(tensor.name, padding), is_padded=True))
        return streams[-1]
