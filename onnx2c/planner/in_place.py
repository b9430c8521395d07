"""Run an Update of a state within the state, so that its tensor exists once and is never copied.

A run that fails, or is abandoned, must leave the state as it was. Writes past the old end are harmless at any time,
since the length changes last. Writes over old values must wait until nothing can fail.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnx2c.ir.nodes import Update
from onnx2c.ir.views import Buffer
from onnx2c.planner.commits import first_safe_step, may_fail
from onnx2c.planner.plan import Compute, Copy, Step, buffer_written, buffers_read


def updated_in_place(steps: Sequence[Step], stored: Buffer, fresh: Buffer, *, is_stepped: bool) -> list[Step] | None:
    """The steps in an order that lets `fresh` lie where `stored` does, if there is one."""
    writes = [at for at, step in enumerate(steps) if buffer_written(step) is fresh]
    if len(writes) != 2:
        return None
    start, (copy, write) = writes[0], (steps[at] for at in writes)
    if not (isinstance(copy, Copy) and isinstance(write, Compute) and isinstance(write.node, Update)):
        return None
    if copy.source.buffer is not stored or stored in buffers_read(write):
        return None
    others = [step for step in steps if step is not copy and step is not write]
    due = max([start, *(at + 1 for at, step in enumerate(others) if stored in buffers_read(step))])
    appends = replace(write.node, initial=copy.source).appends
    if not appends and (is_stepped or may_fail(write)):
        return None
    if not appends or due > start:  # which also keeps it out of any branch or loop
        due = max(due, first_safe_step(others, is_stepped=False))
    if any(fresh in buffers_read(step) for step in others[:due]):
        return None
    return [*others[:due], replace(copy, is_in_place=True), write, *others[due:]]
