"""When each buffer is needed."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.ir.program import Program
from onnx2c.ir.views import Buffer
from onnx2c.memory.plan import Boundary, Control, Flow, Region, Step, Stream, buffer_written, buffers_read


def lifetimes(program: Program, boundary: Boundary, steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
    """The first and last step of each buffer, in order of birth."""
    spans = {port.view.buffer: (-1, -1) for port in program.inputs}
    loops: list[tuple[int, int]] = []  # inner ones before those around them
    starts = []
    for now, step in enumerate(steps):
        touched = [*buffers_read(step), step.workspace if isinstance(step, Stream) else None, buffer_written(step)]
        for buffer in filter(None, touched):
            spans[buffer] = spans.get(buffer, (now,))[0], now
        if isinstance(step, Control) and step.flow is Flow.LOOP:
            starts.append(now)
        elif isinstance(step, Control) and step.flow is Flow.END_LOOP:
            loops.append((starts.pop(), now))
    for view in boundary.outputs:
        spans[view.buffer] = spans.get(view.buffer, (len(steps),))[0], len(steps)
    around: list[list[tuple[int, int]]] = [[] for _ in range(len(steps) + 2)]
    for start, end in loops:
        for now in range(start, end + 1):
            around[now].append((start, end))
    # What enters or leaves a loop is needed on every trip.
    for buffer, (first, last) in spans.items():
        crossed = [(start, end) for start, end in around[first] + around[last] if first < start or end < last]
        spans[buffer] = min([first, *(start for start, _ in crossed)]), max([last, *(end for _, end in crossed)])
    return spans


def outside_arena(program: Program, boundary: Boundary) -> dict[Buffer, Region]:
    regions = {program.inputs[carry.input].view.buffer: Region.STATE for carry in boundary.carries}
    regions |= {program.inputs[k].view.buffer: Region.EXTERNAL for k in boundary.external_inputs}
    return regions | {boundary.outputs[k].buffer: Region.EXTERNAL for k in boundary.external_outputs}
