"""A model of an in-order core, which says when each instruction starts."""

from __future__ import annotations

from onnx2c.emit.instruction import Instruction, Register
from onnx2c.target.timing import Timing

_SINGLE_LOADS = frozenset(["load", "narrow_load", "float_load"])
_TOTALS = {"multiply_add": -1, "float_multiply_add": 0}  # the operand that each adds to


class Pipeline:
    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.cycle = 0  # the first in which another instruction can start
        self.is_half_full = False  # whether one has started in that cycle already
        self._ready: dict[Register, int] = {}
        self._free: dict[str, int] = {}
        self._retired = 0
        self._loaded: list[Register] = []  # by the instruction before, if it was a load that the next can overlap

    @property
    def elapsed(self) -> float:
        return self.cycle + self.is_half_full / 2

    @property
    def follows_load(self) -> bool:
        return bool(self._loaded)

    def would_overlap(self, instruction: Instruction) -> bool:
        """Whether it is a load that would take one cycle less now. It cannot, if it needs the one before."""
        if not self._loaded or instruction.opcode.kind not in _SINGLE_LOADS:
            return False
        return self._loaded[0] not in instruction.reads

    def start_of(self, instruction: Instruction) -> int:
        kind = instruction.opcode.kind
        cost = self.timing.costs[kind]
        start = self.cycle + (self.is_half_full and cost.issue != "any") + bool(instruction.condition)
        if self.timing.overlaps_loads:  # a load's extra cycle comes first, so that a schedule can see and avoid it
            start += kind in _SINGLE_LOADS and not self.would_overlap(instruction)
        total = instruction.operands[_TOTALS[kind]] if kind in _TOTALS else None
        for register in instruction.reads:
            ready = self._ready.get(register, 0) + (-cost.late if register == total else cost.early)
            if ready > start:
                start = ready
        # Results are written in order, so a quick one may have to wait behind a slow one.
        return max(start, self._free.get(cost.unit, 0), self._retired - cost.latency)

    def issue(self, instruction: Instruction, start: int) -> None:
        timing, kind = self.timing, instruction.opcode.kind
        cost = timing.costs[kind]
        cycles = cost.cycles
        if kind == "transfer":
            words = sum(len(operand) for operand in instruction.operands if isinstance(operand, list))
            cycles += words if timing.transfer_words == 1 else (words - 1) // timing.transfer_words
        if timing.overlaps_loads:
            self._loaded = instruction.writes if kind in _SINGLE_LOADS else []
            cycles -= bool(self._loaded)
        done = start + cycles - 1 + cost.latency
        for register in instruction.writes:
            self._ready[register] = done
        if instruction.address and instruction.address.step:
            self._ready[instruction.address.base] = start + 1
        if cost.unit:
            self._free[cost.unit] = start + cost.busy
        if timing.retires_in_order:
            self._retired = done
        can_pair = timing.is_dual_issue and cost.issue != "alone" and not (self.is_half_full and start == self.cycle)
        self.cycle, self.is_half_full = (start, True) if can_pair else (start + cycles, False)
