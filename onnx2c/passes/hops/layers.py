"""Layers that slide along time, whichever of their batch, rows and columns it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.layers import Add, Conv, Layer, Operand, Pool, Spectrum, Window
from onnx2c.ir.nodes import Node
from onnx2c.ir.replaceable import parameter_expr
from onnx2c.ir.uses import transformed
from onnx2c.ir.views import View, new_view
from onnx2c.passes.hops.run import HopRun
from onnx2c.passes.hops.timelines import Obstacle, Reach, Signals, Slide, Timeline, overlap, whole_axis
from onnx2c.passes.simplify.windows import transposed

_Node = TypeVar("_Node", bound=Node)


def layer_slide(layer: Layer, signals: Signals) -> Slide:
    if any(operand.view.buffer not in signals.timelines for operand in layer.operands):
        raise Obstacle("one of its operands does not move with the signal")
    if any(_pads_a_part(operand, layer) for operand in layer.operands):
        raise whole_axis()
    timelines = [signals.timelines[operand.view.buffer] for operand in layer.operands]
    if _is_pixelwise(layer) and len(set(timelines)) == 1 and timelines[0].outer > 1:
        return _of_pixels(layer, timelines[0], signals)
    views = [operand.view for operand in layer.operands]
    axis, *others = map(_time_axis, views, timelines)
    if axis is None or any(other != axis for other in others) or any(map(is_cut_otherwise, views, timelines)):
        raise whole_axis()
    if (axis > 0 and layer.sums_rows) or (axis == 2 and not isinstance(layer, Conv | Pool)):
        raise whole_axis()
    upright = transposed(layer) if axis == 2 else layer
    reaches = tuple(_reach(operand, axis, signals) for operand in upright.operands)
    count, settled = signals.rows_per_run(reaches), max(-(reach.low // reach.stride) for reach in reaches)
    return _Rows(
        node=layer,
        reaches=reaches,
        results={layer.result.buffer: Timeline.of(layer.result.shape, axis, count)},
        height=layer.result.shape[axis],
        count=count,
        settled=settled,
        needs_whole_runs=settled > 0 and any(operand.padding is None for operand in layer.operands),
        upright=upright,
        is_batch=axis == 0,
    )


def _pads_a_part(operand: Operand, layer: Layer) -> bool:
    """Whether it sees only the start of a buffer, so that its padding stands where the signal goes on."""
    view = operand.view
    return view.size != view.buffer.size and operand.rows.may_pad(view.shape[1], layer.result.shape[1])


def _is_pixelwise(layer: Layer) -> bool:
    columns = layer.columns if isinstance(layer, Conv | Pool) else Window() if isinstance(layer, Add) else None
    keeps_columns = columns == Window() or (layer.source.shape[2] == 1 == layer.result.shape[2] and columns is None)
    keeps_rows = not layer.sums_rows and all(operand.rows == Window() for operand in layer.operands)
    return keeps_rows and keeps_columns and layer.source.shape[:3] == layer.result.shape[:3]


def _time_axis(view: View, timeline: Timeline) -> int | None:
    for axis, extent in enumerate(view.shape[:3]):
        if extent != 1 and dims.product(view.shape[:axis]) == timeline.outer:
            return axis
    return None


def is_cut_otherwise(view: View, timeline: Timeline) -> bool:
    """Whether a Reshape has changed what one position is, and with that the time-major order."""
    axis = _time_axis(view, timeline)
    return axis is not None and timeline.outer > 1 and dims.product(view.shape[axis + 1 :]) != timeline.inner


def _reach(operand: Operand, axis: int, signals: Signals) -> Reach:
    """Time is the batch of the operand, or else its rows."""
    view, window = operand.view, operand.rows if axis else Window()
    row, before = Timeline.of(view.shape, min(axis, 1), 1).advance, signals.steady(window.before)
    if not isinstance(before, int):
        raise Obstacle("its padding depends on the length", "give it explicit pads")
    return Reach(view.buffer, window.stride * row, -before * row, (window.span - before) * row)


def with_views(node: _Node, views: Mapping[View, View]) -> _Node:
    return transformed(node, lambda part: views.get(part, part)) if views else node


def _between(layer: Layer, sources: Sequence[View], result: View) -> Layer:
    operands = dict(zip((operand.view for operand in layer.operands), sources, strict=True))
    return with_views(layer, operands | {layer.result: result})


@dataclass(frozen=True, kw_only=True)
class _Rows(Slide):
    upright: Layer  # with time on its rows, unless it is its batch
    is_batch: bool

    def emit(self, run: HopRun, first_row: int) -> Sequence[View]:
        missing, operands = self._missing_rows(run, first_row), zip(self.upright.operands, self.reaches, strict=True)
        sources = [self._source(run, first_row, operand, reach, missing) for operand, reach in operands]
        return self._emit_layer(run, sources, self.count, missing)

    def emit_edge(self, run: HopRun, rows: range) -> Sequence[View]:
        sources, missing = [], 0
        for operand, reach in zip(self.upright.operands, self.reaches, strict=True):
            read, row = reach.of_rows(rows), self._row_size(operand.view)
            inside = overlap(read, range(dims.upper(operand.view.size)))
            missing = (inside.start - read.start) // row
            if not inside:  # A layer needs a source, so it gets one row that lies past all that it reads.
                inside, missing = range(row), len(read) // row
            sources.append(self._by_batch(run, run.of_window(reach.source, inside), operand.view, len(inside) // row))
        return self._emit_layer(run, sources, len(rows), missing)

    def _emit_layer(self, run: HopRun, sources: Sequence[View], count: int, missing: Dim) -> Sequence[View]:
        """`missing` rows of padding stand before the sources."""
        layer = self.upright
        result = new_view(layer.result.dtype, self._shape(layer.result, count), layer.result.buffer.name)
        layer = _between(layer, sources, result)
        if isinstance(layer, Conv | Pool | Spectrum) and not self.is_batch:
            layer = replace(layer, rows=replace(layer.rows, before=missing))
        assert self.is_batch or all(operand.rows.before == missing for operand in layer.operands), "padding is left"
        run.nodes.append(layer)
        return [run.swapped(result, self._batch(result), count, layer.origin)]

    def _batch(self, view: View) -> int:
        return 1 if self.is_batch else dims.upper(view.shape[0])

    def _row_size(self, view: View) -> int:
        return dims.upper(dims.product(self._shape(view, 1)))

    def _by_batch(self, run: HopRun, rows: View, like: View, height: Dim) -> View:
        """Time-major rows in the order that the layer takes."""
        return View(run.swapped(rows, height, self._batch(like), self.node.origin).buffer, self._shape(like, height))

    def _shape(self, view: View, height: Dim) -> dims.Shape:
        return (height, *view.shape[1:]) if self.is_batch else (view.shape[0], height, *view.shape[2:])

    def _missing_rows(self, run: HopRun, first_row: int) -> Dim:
        """No value can stand for a pool's padding, so in its first runs it gets fewer rows."""
        if not (self.needs_whole_runs and run.signals.lengths and isinstance(pool := self.upright, Pool)):
            return 0
        before = run.signals.steady(pool.rows.before)
        assert before is not None
        runs = run.clock(-((first_row - self.settled) // self.count))
        return dims.clamp(before - (runs * self.count + first_row) * pool.rows.stride, 0, before)

    def _source(self, run: HopRun, first_row: int, operand: Operand, reach: Reach, missing: Dim) -> View:
        view, padding = operand.view, None
        if run.signals.lengths and reach.low < 0 and operand.padding is not None:
            padding = parameter_expr(self.upright.padding_parameter(operand.padding), view.dtype)
        rows = run.rows_read(reach, first_row, self.count, padding)
        height = dims.upper(rows.size) // self._row_size(view)
        if missing != 0:
            whole, row = rows, dims.upper(rows.size) // height
            shape = height - missing, row
            rows = run.map(shape, lambda y, x: algebra.load(whole.buffer, (y + missing) * row + x), self.node.origin)
        return self._by_batch(run, rows, view, height - missing)


def _of_pixels(layer: Layer, timeline: Timeline, signals: Signals) -> Slide:
    if timeline.inner % layer.channels:
        raise whole_axis()
    row = timeline.outer * timeline.inner
    inner, advance = (n // layer.channels * layer.out_channels for n in (timeline.inner, timeline.advance))
    reaches = tuple(Reach(operand.view.buffer, row, 0, row) for operand in layer.operands)
    return _Pixels(
        node=layer,
        reaches=reaches,
        results={layer.result.buffer: Timeline(timeline.outer, inner, advance)},
        height=layer.source.size // row,
        count=signals.rows_per_run(reaches),
    )


@dataclass(frozen=True, kw_only=True)
class _Pixels(Slide):
    """Each pixel is computed by itself, so they may come in any order."""

    def emit(self, run: HopRun, first_row: int) -> Sequence[View]:
        return self._emit_layer(
            run, [run.rows_read(reach, first_row, self.count) for reach in self.reaches], self.count
        )

    def emit_edge(self, run: HopRun, rows: range) -> Sequence[View]:
        sources = [run.of_window(reach.source, reach.of_rows(rows)) for reach in self.reaches]
        return self._emit_layer(run, sources, len(rows))

    def _emit_layer(self, run: HopRun, rows: Sequence[View], count: int) -> Sequence[View]:
        layer = self.node
        assert isinstance(layer, Layer)
        pixels = self.reaches[0].stride // layer.channels
        shape = (1, count * pixels, 1) if layer.source.shape[2] == 1 else (1, count, pixels)
        sources = [View(view.buffer, (*shape, layer.channels)) for view in rows]
        result = new_view(layer.result.dtype, [*shape, layer.out_channels], layer.result.buffer.name)
        run.nodes.append(_between(layer, sources, result))
        return [result]
