"""What has to be stored, and for how long."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx2c.ir import dims
from onnx2c.ir.program import Program
from onnx2c.ir.views import Buffer
from onnx2c.planner.plan import (
    Boundary,
    Control,
    Flow,
    Part,
    Plan,
    Region,
    Step,
    buffer_written,
    buffers_read,
    buffers_written,
    nodes_of,
    scratch_buffers,
)


def outside_arena(program: Program, boundary: Boundary) -> dict[Buffer, Region]:
    regions = {program.inputs[carry.input].view.buffer: Region.STATE for carry in boundary.carries}
    regions |= {version: Region.STATE for carry in boundary.carries for version in carry.versions}
    regions |= {ring.buffer: Region.STATE for ring in boundary.rings}
    regions |= {program.inputs[k].view.buffer: Region.EXTERNAL for k in boundary.external_inputs}
    return regions | {boundary.outputs[k].buffer: Region.EXTERNAL for k in boundary.external_outputs}


@dataclass(frozen=True)
class Storage:
    program: Program
    boundary: Boundary
    parts: Mapping[Buffer, Part]

    @cached_property
    def elsewhere(self) -> dict[Buffer, Region]:
        return outside_arena(self.program, self.boundary)

    @cached_property
    def pinned(self) -> set[Buffer]:
        """The buffers that no other may overlap: not ours, or tied to others."""
        return {*self.elsewhere, *self.parts, *(part.whole for part in self.parts.values())}

    def whole(self, buffer: Buffer) -> Buffer:
        return self.parts[buffer].whole if buffer in self.parts else buffer

    def lifetimes(self, steps: Sequence[Step]) -> dict[Buffer, tuple[int, int]]:
        """The first and last step of each buffer that is no part of another, in order of birth."""
        spans = {self.whole(port.view.buffer): (-1, -1) for port in self.program.inputs}
        around: list[list[tuple[int, int]]] = [[] for _ in range(len(steps) + 2)]  # the loops that hold each step
        starts = []
        for now, step in enumerate(steps):
            touched = [*buffers_read(step), *scratch_buffers(step), *buffers_written(step)]
            for buffer in map(self.whole, touched):
                spans[buffer] = spans.get(buffer, (now,))[0], now
            if isinstance(step, Control) and step.flow is Flow.LOOP:
                starts.append(now)
            elif isinstance(step, Control) and step.flow is Flow.END_LOOP:
                start = starts.pop()
                for loops in around[start : now + 1]:
                    loops.append((start, now))
        for buffer in (self.whole(view.buffer) for view in self.boundary.outputs):
            spans[buffer] = spans.get(buffer, (len(steps),))[0], len(steps)
        # What enters or leaves a loop is needed on every trip.
        for buffer, (first, last) in spans.items():
            crossed = [(start, end) for start, end in around[first] + around[last] if first < start or end < last]
            spans[buffer] = min([first, *(start for start, _ in crossed)]), max([last, *(end for _, end in crossed)])
        return spans


def live_bytes(plan: Plan) -> dict[int, int]:
    """The bytes of the arena that are in use at each step that computes a tensor. The greatest is the peak."""
    return {
        number: _live_at(plan, number)
        for number, step in enumerate(plan.steps)
        if nodes_of(step) and (result := buffer_written(step)) and dims.upper(result.size) > 0
    }


def _live_at(plan: Plan, step: int) -> int:
    """A result may overlap its source, so bytes are counted once."""
    alive = (b for b in plan.blocks.values() if b.region is Region.ARENA and b.first <= step <= b.last)
    total = end = 0
    for start, stop in sorted((block.offset, block.offset + block.size) for block in alive):
        total += max(stop - max(start, end), 0)
        end = max(end, stop)
    return total
