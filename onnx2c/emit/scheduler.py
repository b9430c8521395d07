"""Order straight-line code so that the core waits least, without needing more registers than it has.

Two accesses are taken to touch different bytes unless their addresses are written alike. So between two labels, a
routine must not read through one pointer what it has just written through another.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain

from onnx2c.emit.instruction import Address, Instruction, Register, Unfit, Value
from onnx2c.emit.pipeline import Pipeline

_WINDOW = 20  # instructions that are looked at, to fill a wait


def with_loads_delayed(instructions: Sequence[Instruction]) -> list[Instruction]:
    """Each load just before its first use, where it takes the fewest registers. Scheduling may move it up again."""
    ordered: list[Instruction] = []
    waiting: dict[Register, Instruction] = {}
    blockers: dict[Register | Address, list[Register]] = {}  # a write to one of these releases those loads

    def append(instruction: Instruction) -> None:
        release(instruction.reads)
        ordered.append(instruction)

    def release(registers: Sequence[Register]) -> None:
        for register in registers:
            if register in waiting:
                append(waiting.pop(register))

    for instruction in instructions:
        address, writes = instruction.address, instruction.writes
        release(writes)
        for written in writes if writes or not address else [address]:
            release(blockers.pop(written, ()))
        if address and len(writes) == 1 and isinstance(writes[0], Value) and not address.step:
            waiting[writes[0]] = instruction
            for source in (address, *instruction.reads):
                blockers.setdefault(source, []).append(writes[0])
        else:
            if instruction.opcode.kind == "branch":
                release(list(waiting))
            append(instruction)
    release(list(waiting))
    return ordered


def _dependencies(instructions: Sequence[Instruction], pinned: Mapping[Register, str]) -> list[int]:
    """For each instruction, a bit for each one that must come before it."""
    writer: dict[Register | Address, int] = {}
    readers: dict[Register | Address, int] = {}
    found = []
    for place, instruction in enumerate(instructions):
        reads: list[Register | Address] = [pinned.get(register, register) for register in instruction.reads]
        writes: list[Register | Address] = [pinned.get(register, register) for register in instruction.writes]
        if instruction.address:
            (reads if instruction.is_load else writes).append(instruction.address)
        own, before = 1 << place, 0
        for each in reads:
            before |= writer.get(each, 0)
            readers[each] = readers.get(each, 0) | own
        for each in writes:
            before |= writer.get(each, 0) | readers.pop(each, 0)
            writer[each] = own
        found.append(own - 1 if instruction.opcode.kind == "branch" else before & ~own)
    return found


class _Pressure:
    """How many registers of one file are needed at each instruction, as instructions move up."""

    def __init__(
        self,
        file: str,
        limit: int,
        instructions: Sequence[Instruction],
        before: Iterable[Value],
        after: Iterable[Value],
    ) -> None:
        self._limit, self._instructions = limit, instructions
        self._values = [
            {value for value in each.reads + each.writes if isinstance(value, Value) and value.bank.file == file}
            for each in instructions
        ]
        uses, live = Counter(chain(after, *self._values)), {value for value in before if value.bank.file == file}
        self._needed: list[int] = []
        self._uses_left, self._live, self._taken = dict(uses), set(live), len(live)
        for place in range(len(instructions)):
            self._needed.append(self._taken + self._change(place)[0])
            self.issue(place, ())
        if max(self._needed) > limit:
            raise Unfit
        self._uses_left, self._live, self._taken = dict(uses), live, len(live)

    def can_move_up(self, place: int, passed: Sequence[int]) -> bool:
        during, lasting = self._change(place)
        if during <= 0:
            return True
        return max(self._taken + during, max(map(self._needed.__getitem__, passed)) + lasting) <= self._limit

    def issue(self, place: int, passed: Sequence[int]) -> None:
        lasting, uses_left, live = 0, self._uses_left, self._live
        for value in self._values[place]:
            uses_left[value] -= 1
            lasting += (value not in live) - (not uses_left[value])
            live.add(value)
        self._taken += lasting
        for other in passed if lasting else ():
            self._needed[other] += lasting

    def _change(self, place: int) -> tuple[int, int]:
        """The registers that it adds while it runs, and afterwards. A result may take that of a dying operand."""
        new = freed = last = 0
        for value in self._values[place]:
            new += value not in self._live
            if self._uses_left[value] == 1:
                last += 1
                freed += value not in self._instructions[place].writes
        return new - freed, new - last


class Scheduler:
    """For the blocks of one routine, in order. `files` counts the registers that values can get."""

    def __init__(self, pipeline: Pipeline, files: Mapping[str, int], pinned: Mapping[Register, str]) -> None:
        self._pipeline, self._files, self._pinned = pipeline, files, pinned

    def run(
        self, instructions: Sequence[Instruction], before: Collection[Value], after: Collection[Value]
    ) -> list[Instruction]:
        """`before` and `after` are the values that are live at its ends."""
        pipeline = self._pipeline
        pressures = [_Pressure(file, limit, instructions, before, after) for file, limit in self._files.items()]
        needs = _dependencies(instructions, self._pinned)
        waiting, left, ordered = list(range(len(instructions))), (1 << len(instructions)) - 1, []
        while waiting:
            chosen, start = 0, pipeline.start_of(instructions[waiting[0]])
            best = self._rank(instructions[waiting[0]], start)
            for distance, place in enumerate(waiting[1:_WINDOW] if best else (), 1):
                if needs[place] & left:
                    continue
                own_start = pipeline.start_of(instructions[place])
                rank = self._rank(instructions[place], own_start)
                if rank < best and all(each.can_move_up(place, waiting[:distance]) for each in pressures):
                    chosen, start, best = distance, own_start, rank
                    if not best:
                        break
            place = waiting.pop(chosen)
            for each in pressures:
                each.issue(place, waiting[:chosen])
            pipeline.issue(instructions[place], start)
            ordered.append(instructions[place])
            left ^= 1 << place
        return ordered

    def _rank(self, instruction: Instruction, start: int) -> int:
        """Lower is better, and 0 cannot be beaten: first the wait, then whether a chance would be missed."""
        pipeline = self._pipeline
        timing, wait = pipeline.timing, start - pipeline.cycle - bool(instruction.condition)
        if timing.overlaps_loads:
            is_second_best = pipeline.follows_load and not pipeline.would_overlap(instruction)
        elif timing.is_dual_issue and (wait or not pipeline.is_half_full):
            cost = timing.costs[instruction.opcode.kind]
            is_second_best = cost.issue == "any" and cost.latency > 1  # the others can only lead a pair
        else:
            is_second_best = False
        return 2 * wait + is_second_best
