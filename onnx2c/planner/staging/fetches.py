"""Put the steps that fill the staging among those that use it."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.planner import costs
from onnx2c.planner.plan import Fetch, Step, kernels_of, stagings_of


def with_fetches(steps: Sequence[Step]) -> list[Step]:
    """Each comes just before its step, or before its outermost loop. A layer in blocks fetches them itself."""
    due: list[list[Step]] = [[] for _ in steps]
    for at, (step, start) in enumerate(zip(steps, outermost_loops(steps), strict=True)):
        for node, staging in stagings_of(step).items():
            if not staging.blocks:
                due[start if staging.is_before_loop and start is not None else at].append(
                    Fetch(node, kernels_of(step)[node], staging)
                )
    return [part for fetches, step in zip(due, steps, strict=True) for part in (*fetches, step)]


def outermost_loops(steps: Sequence[Step]) -> list[int | None]:
    """For each step, the number of the step that opens its outermost loop."""
    starts: list[int | None] = []
    for at, counters in enumerate(costs.loops_around(steps)):
        is_first = not starts or starts[-1] is None
        starts.append(None if not counters else at if is_first else starts[-1])
    return starts
