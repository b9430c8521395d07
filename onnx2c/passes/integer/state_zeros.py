"""Find the level that stands for zero in each integer state, which is what `NAME_reset` writes."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from onnx2c.errors import quoted
from onnx2c.ir.dtypes import UINT8, is_integer
from onnx2c.ir.layers import Pool
from onnx2c.ir.nodes import If, Loop, Map, Node, Update
from onnx2c.ir.program import Program
from onnx2c.ir.scalar import Apply, Const, Expr, Guard, Load, Reduce, Select, operands_of, walk
from onnx2c.ir.views import Buffer

_KEEP_LEVELS = ("flip", "cast", "min", "max")

# A buffer, and how much greater a level is there than in the place that it is compared with.
_Shifted = tuple[Buffer, int]


def with_state_zeros(program: Program) -> Program:
    """What reads a state decides its zero; failing that, what writes it."""
    inputs = {port.name: port.view.buffer for port in program.inputs if is_integer(port.view.dtype)}
    outputs = dict(zip(program.output_names, program.graph.results, strict=True))
    paired = [state for state in program.states if not state.is_variable and state.input in inputs]
    if not paired:
        return program
    flow = _Flow()
    for node in program.graph.walk():
        flow.add(node)
    for buffer, zero_point in program.zero_points:
        flow.read[buffer] |= _levels(zero_point, 0)
    for state in paired:
        flow.move((outputs[state.output].buffer, 0), inputs[state.input])
    with_zero, warnings = {}, []
    for state in paired:
        held = inputs[state.input]
        found = _reached(held, flow.targets, flow.read) or _reached(held, flow.sources, flow.written)
        if len(found) == 1 and (zero := next(iter(found))) is not None:
            with_zero[state] = dataclasses.replace(state, initial=np.asarray(zero))
        elif found:
            warnings.append(_unknown_zero(state.input, found))
    states = tuple(with_zero.get(state, state) for state in program.states)
    return dataclasses.replace(program, states=states, warnings=(*program.warnings, *warnings))


class _Flow:
    """Where integers are moved unchanged, and the zero points that they meet. None is one that only a run knows."""

    def __init__(self) -> None:
        self.targets: dict[Buffer, list[_Shifted]] = defaultdict(list)
        self.sources: dict[Buffer, list[_Shifted]] = defaultdict(list)
        self.read: dict[Buffer, set[int | None]] = defaultdict(set)
        self.written: dict[Buffer, set[int | None]] = defaultdict(set)

    def move(self, source: _Shifted, target: Buffer) -> None:
        buffer, shift = source
        self.targets[buffer].append((target, -shift))
        self.sources[target].append((buffer, shift))

    def add(self, node: Node) -> None:
        for source, target in _copies(node):
            self.move((source, 0), target)
        if not isinstance(node, Map | Update):
            return
        value, result = node.body if isinstance(node, Map) else node.value, node.result.buffer
        for part, shift in _passed_on(value):
            if isinstance(part, Load):
                self.move((part.buffer, shift), result)
            elif operands := operands_of(part, "quantize"):
                self.written[result] |= _levels(operands[2], -shift)
        for operands in filter(None, (operands_of(part, "dequantize") for part in walk(value))):
            for part, shift in _passed_on(operands[0]):
                if isinstance(part, Load):
                    self.read[part.buffer] |= _levels(operands[-1], shift)


def _copies(node: Node) -> list[tuple[Buffer, Buffer]]:
    pairs = []
    if isinstance(node, Update):
        pairs = [(node.initial, node.result)]
    elif isinstance(node, Pool) and not node.is_mean:
        pairs = [(node.source, node.result)]
    elif isinstance(node, If | Loop):
        pairs = [pair for body in node.bodies for pair in zip(body.results, node.results, strict=True)]
        pairs += zip(node.initial, node.carried, strict=True) if isinstance(node, Loop) else ()
    return [(source.buffer, target.buffer) for source, target in pairs]


def _passed_on(expr: Expr, shift: int = 0) -> Iterator[tuple[Expr, int]]:
    """The parts whose levels may become those of an integer expression, and how much greater they are there."""
    if not is_integer(expr.dtype):
        return
    parts: tuple[Expr, ...] = ()
    if isinstance(expr, Select):
        parts = expr.then, expr.otherwise
    elif isinstance(expr, Guard):
        parts = (expr.value,)
    elif isinstance(expr, Reduce | Apply) and expr.operation in _KEEP_LEVELS:
        parts = expr.operands if isinstance(expr, Apply) else (expr.body,)
        if expr.operation == "flip":
            shift += -128 if expr.dtype == UINT8 else 128
    else:
        yield expr, shift
    for part in parts:
        yield from _passed_on(part, shift)


def _levels(zero_point: Expr, shift: int) -> set[int | None]:
    found: set[int | None] = set()
    for part, inner in _passed_on(zero_point):
        data = part.value if isinstance(part, Const) else part.buffer.data if isinstance(part, Load) else None
        found |= {None} if data is None else {int(level) - inner + shift for level in np.unique(data)}
    return found


def _reached(
    start: Buffer, moves: Mapping[Buffer, list[_Shifted]], zero_points: Mapping[Buffer, set[int | None]]
) -> set[int | None]:
    """The zero points along `moves`, as levels of `start`."""
    shifts, pending = {start: 0}, [start]
    while pending:
        here = pending.pop()
        for there, shift in moves[here]:
            if there not in shifts:
                shifts[there] = shifts[here] + shift
                pending.append(there)
    return {None if zero is None else zero - shift for buffer, shift in shifts.items() for zero in zero_points[buffer]}


def _unknown_zero(name: str, found: set[int | None]) -> str:
    levels = sorted(level for level in found if level is not None)
    why = "is known only at run time" if None in found else f"is not one number, but from {levels[0]} to {levels[-1]}"
    return (
        f"the zero point of the state {quoted(name)} {why}, so a reset fills it with the integer 0, which may not "
        "stand for zero. Export the state as float, or drop it from --state and give it its first value yourself."
    )
