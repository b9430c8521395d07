"""When a run writes its state: early, so that the new values leave the arena, but never before it may fail."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from onnx2c.ir import dims
from onnx2c.ir.nodes import Check, Measure
from onnx2c.ir.scalar import Expr, Guard, walk
from onnx2c.ir.uses import parts
from onnx2c.ir.views import Buffer
from onnx2c.planner.plan import Control, Copy, Step, buffer_written, buffers_read, nodes_of

_GROWTH_TO_STREAM = 4


class Commit(NamedTuple):
    """The copies that bring this run's `fresh` values into `stored`, which lies in the state."""

    stored: Buffer
    fresh: Buffer
    copies: Sequence[Copy]


def with_commits(steps: Sequence[Step], commits: Sequence[Commit], *, is_stepped: bool) -> list[Step]:
    if not commits:
        return list(steps)
    safe = first_safe_step(steps, is_stepped=is_stepped)
    due: list[list[Step]] = [[] for _ in range(len(steps) + 1)]
    for commit in commits:
        due[max(safe, _free_from(commit, steps))] += commit.copies
    return [*(part for copies, step in zip(due, steps, strict=False) for part in (*copies, step)), *due[-1]]


def first_safe_step(steps: Sequence[Step], *, is_stepped: bool) -> int:
    """From this step on, a run is certain to end well. A stepped one can be abandoned at any pause."""
    return len(steps) if is_stepped else max((at + 1 for at, step in enumerate(steps) if may_fail(step)), default=0)


def _free_from(commit: Commit, steps: Sequence[Step]) -> int:
    """The step before which the state is best written, once its old values are read and its new ones computed."""
    users = (
        at
        for at, step in enumerate(steps)
        if commit.stored in buffers_read(step) or buffer_written(step) is commit.fresh
    )
    last = max(users, default=len(steps) - 1)
    result = buffer_written(steps[last]) if steps else None
    # A copy would cut a stream short, and one that recomputes the window saves more than the copy does.
    is_large = result and dims.upper(result.size) > _GROWTH_TO_STREAM * dims.upper(commit.fresh.size)
    return len(steps) if is_large else last + 1


def may_fail(step: Step) -> bool:
    """Branches and loops count too, so that the state is never written within one."""
    nodes = nodes_of(step)
    expressions = walk(*(part for part in parts(tuple(nodes)) if isinstance(part, Expr)))
    is_test = isinstance(step, Control) or any(isinstance(node, Check | Measure) for node in nodes)
    return is_test or any(isinstance(part, Guard) for part in expressions)
