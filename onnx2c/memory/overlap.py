"""How a step's result may share memory with an input that dies there."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from onnx2c.ir import dims
from onnx2c.ir.dtypes import STRING, bits
from onnx2c.ir.nodes import Map
from onnx2c.ir.uses import reads
from onnx2c.ir.views import Buffer, View
from onnx2c.memory.plan import Compute, Copy, Stage, Step, Stream, aligned, buffers_read
from onnx2c.memory.rows import RowNode, row_bytes
from onnx2c.memory.schedule import Schedule, outside_views, schedule
from onnx2c.passes.elementwise import follows


class Overlap(NamedTuple):
    """The distances from the input's start to the result's that are safe although the two intersect."""

    is_in_place: bool = False  # 0
    at_most: int | None = None  # running forward, with the result behind
    at_least: int | None = None  # running backward, with the result ahead


def overlaps(step: Step, dies: Callable[[Buffer], bool], *, both_ways: bool = True) -> dict[Buffer, Overlap]:
    dying = [buffer for buffer in buffers_read(step) if dies(buffer)]
    if isinstance(step, Copy):
        return {buffer: Overlap(is_in_place=True) for buffer in dying if step.offset == 0}
    if isinstance(step, Compute) and isinstance(node := step.node, Map):
        return {buffer: found for buffer in dying if (found := _of_map(node, buffer))}
    return _of_stream(step, dying, both_ways) if isinstance(step, Stream) and dying else {}


def _of_map(node: Map, source: Buffer) -> Overlap | None:
    types = source.dtype, node.result.dtype
    if STRING in types or min(map(bits, types)) < 8 or not follows(node, View(source, (source.size,))):
        return None
    if types[0] != types[1] and min(map(bits, types)) > 8:  # C lets only bytes alias another type
        return None
    growth = dims.upper(source.size) * (types[1].itemsize - types[0].itemsize)
    return Overlap(is_in_place=growth <= 0, at_most=-max(growth, 0))


def _of_stream(stream: Stream, dying: list[Buffer], both_ways: bool) -> dict[Buffer, Overlap]:
    last = stream.stages[-1]
    if last.rows.is_sum:
        return {}
    is_in_place = len(stream.stages) == 1 and last.kernel is not None and last.kernel.in_place
    found = {buffer: Overlap(is_in_place=True) for buffer in dying if is_in_place}
    chain = [stage.rows for stage in stream.stages]
    # A stream has one direction, so it trails only one input.
    source = max(dying, key=lambda buffer: dims.upper(buffer.size) * buffer.dtype.itemsize)
    view = trailed_view(chain, source)
    if view is None:
        return found
    number = outside_views(chain)[view]
    forward = schedule(chain, [stage.band for stage in stream.stages]).leads[number]
    backward = _backward(stream.stages) if both_ways else None
    at_least = None
    if backward and _workspace_bytes(stream.stages, backward) <= stream.workspace.size:  # type: ignore[operator]
        sizes = [dims.upper(v.shape[1]) * row_bytes(v) for v in (view, last.rows.result)]
        at_least = sizes[0] - sizes[1] + backward.leads[number]
    return found | {source: Overlap(is_in_place, -forward, at_least)}


def trailed_view(chain: Sequence[RowNode], source: Buffer) -> View | None:
    """The one view that the chain reads a tensor through, if it reads it only by rows."""
    views = {view for row in chain for view, _ in row.inputs if view.buffer is source}
    if len(views) != 1 or not all(row.is_regular for row in chain):
        return None
    (view,) = views
    return view if all(row.reads_by_rows(view) for row in chain if source in reads(row.node)) else None


def _backward(stages: Sequence[Stage]) -> Schedule:
    return schedule([stage.rows for stage in stages], [stage.band for stage in stages], is_backward=True)


def _workspace_bytes(stages: Sequence[Stage], order: Schedule) -> int:
    ends = (offset + stage.scratch_bytes for stage, offset in zip(stages, order.scratch_offsets, strict=True))
    return aligned(max(order.ring_bytes, *ends), 4)


def scheduled(stages: Sequence[Stage], workspace: Callable[[int], Buffer], *, is_backward: bool = False) -> Stream:
    if len(stages) == 1:
        return Stream(tuple(stages), (), {}, workspace(aligned(stages[0].scratch_bytes, 4)), is_backward)
    order = schedule([stage.rows for stage in stages], [stage.band for stage in stages], is_backward=is_backward)
    placed = tuple(
        dataclasses.replace(s, scratch_offset=at) for s, at in zip(stages, order.scratch_offsets, strict=True)
    )
    rings = {stage.rows.result.buffer: ring for stage, ring in zip(stages, order.rings, strict=False)}
    return Stream(placed, order.calls, rings, workspace(_workspace_bytes(stages, order)), is_backward)
