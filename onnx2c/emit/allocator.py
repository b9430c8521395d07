"""Give each value of a routine a register. Nothing is spilled: code that needs too many is `Unfit`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from onnx2c.emit.instruction import Instruction, Unfit, Value

_SHORT_REGISTERS = 8  # the first of a file, which short encodings can name


def lifetimes(
    instructions: Sequence[Instruction], loops: Iterable[range], arguments: Iterable[Value]
) -> dict[Value, list[int]]:
    """The first and last moment of each value. Instruction `n` reads at moment `2n`, and writes at `2n + 1`.

    `loops` are the instructions of each loop, the inner ones first. The values come in the order of their births.
    """
    spans: dict[Any, list[int]] = {value: [-1, -1] for value in arguments}
    accesses = chain.from_iterable(map(attrgetter("reads", "writes"), instructions))
    for moment, registers in enumerate(accesses):
        for register in registers:
            if register in spans:
                spans[register][1] = moment
            elif isinstance(register, Value):
                spans[register] = [moment, moment]
    for start, stop in ((2 * loop.start, 2 * loop.stop) for loop in loops):
        for span in spans.values():
            if span[0] >= start:
                break
            if start <= span[1] < stop:
                span[1] = stop - 1  # The next pass needs it again.
    return spans


def allocate(
    instructions: Sequence[Instruction], spans: Mapping[Value, list[int]], reserved: Collection[str]
) -> dict[Value, str]:
    """Values with the fewest choices go first. A copy gets the register of its source if it can, and so vanishes."""
    sources = {each.writes[0]: each.reads[0] for each in instructions if each.is_copy}
    compact = _in_short_encodings(instructions)
    occupied = defaultdict(int, dict.fromkeys(reserved, -1))  # a bit for each moment
    given: dict[Value, str] = {}
    for value in sorted(spans, key=lambda value: len(value.bank.registers)):
        first, last = spans[value]
        moments = (1 << last + 2) - (1 << first + 1)
        choices = value.bank.registers
        if len(choices) > _SHORT_REGISTERS and value not in compact:
            choices = choices[::-1]
        if isinstance(source := sources.get(value), Value) and source in given and given[source] in choices:
            choices = (given[source], *choices)
        for register in choices:
            if not occupied[register] & moments:
                break
        else:
            raise Unfit
        given[value] = register
        occupied[register] |= moments
    return given


def _in_short_encodings(instructions: Sequence[Instruction]) -> set[object]:
    """Pointers, and what is only loaded: an access is half as long if both are among the first registers."""
    loaded = {each.writes[0] for each in instructions if each.is_load}
    computed = {register for each in instructions if not each.is_load for register in each.writes}
    return {*(loaded - computed), *(each.address.base for each in instructions if each.address)}
