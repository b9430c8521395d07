"""Concat and Split as views. Where the pieces lie end to end, they are stored within the whole and never copied."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dtypes import INT32, STRING, bits
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.nodes import Map
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Expr, Load, Select, loads
from onnx2c.ir.uses import symbols_in
from onnx2c.ir.views import Buffer
from onnx2c.planner.plan import Compute, Copy, Part, Step, buffer_written


def share_parts(steps: Sequence[Step], elsewhere: Collection[Buffer]) -> tuple[list[Step], dict[Buffer, Part]]:
    """The steps that are still needed, and the whole that each piece lies in. `elsewhere` is outside the arena."""
    writes = Counter(map(buffer_written, steps))
    changing = {step.target for step in steps if isinstance(step, Copy)} | {b for b, n in writes.items() if n > 1}

    def is_movable(buffer: Buffer) -> bool:
        return buffer.data is None and buffer not in elsewhere and buffer not in changing

    maps = {step: step.node for step in steps if isinstance(step, Compute) and isinstance(step.node, Map)}
    maps = {s: m for s, m in maps.items() if all(map(is_movable, (m.result.buffer, *m.body.buffers))) and _is_plain(m)}
    slices = {step: part for step, node in maps.items() if (part := _as_slice(node))}
    taken: Counter[Buffer] = Counter()
    for step, part in slices.items():
        taken[part.whole] += dims.upper(maps[step].result.size)
    parts: dict[Buffer, Part] = {}
    dropped = set()
    for step, node in maps.items():
        if step in slices:  # a small slice must not keep a large tensor alive
            is_worth_it = 2 * taken[slices[step].whole] >= dims.upper(slices[step].whole.size)
            found = {node.result.buffer: slices[step]} if is_worth_it else {}
        else:
            found = _as_concat(node)
        if (
            found
            and parts.keys().isdisjoint(found)
            and all(p.offset % max(b.dtype.itemsize, 4) == 0 for b, p in found.items())
        ):
            parts |= found
            dropped.add(step)
    return [step for step in steps if step not in dropped], {buffer: _outermost(buffer, parts) for buffer in parts}


def _outermost(buffer: Buffer, parts: dict[Buffer, Part]) -> Part:
    offset = 0
    while buffer in parts:
        buffer, offset = parts[buffer].whole, offset + parts[buffer].offset
    return Part(buffer, offset)


def _is_plain(node: Map) -> bool:
    def only_chooses(expr: Expr) -> bool:
        if isinstance(expr, Select):
            return not expr.condition.buffers and only_chooses(expr.then) and only_chooses(expr.otherwise)
        return isinstance(expr, Load) and isinstance(expr.offset - node.offset, int)

    return node.body.dtype != STRING and bits(node.body.dtype) >= 8 and only_chooses(node.body)


def _as_slice(node: Map) -> Part | None:
    if not isinstance(node.body, Load):
        return None
    start, whole = dims.upper(node.body.offset - node.offset), node.body.buffer
    is_inside = start >= 0 and start + dims.upper(node.result.size) <= dims.upper(whole.size)
    return Part(whole, start * whole.dtype.itemsize) if is_inside else None


def _as_concat(node: Map) -> dict[Buffer, Part]:
    sites = sorted(loads(node.body), key=lambda site: dims.upper(node.offset - site.offset))
    starts = {site.buffer: dims.upper(node.offset - site.offset) for site in sites}
    if len(starts) < len(sites) or symbols_in(node) or any(dims.variables(buffer.size) for buffer in starts):
        return {}
    sizes = [dims.upper(buffer.size) for buffer in starts]
    chosen = Rewriter(buffers=starts, read=lambda buffer, _: algebra.const(starts[buffer], INT32)).expr(node.body)
    ends = np.cumsum([0, *sizes])
    if not np.array_equal(Evaluator().tabulate(node.position, chosen).reshape(-1), np.repeat(ends[:-1], sizes)):
        return {}
    return {buffer: Part(node.result.buffer, start * buffer.dtype.itemsize) for buffer, start in starts.items()}
