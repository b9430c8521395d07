"""Give each value of a routine a register. Nothing is spilled: code that needs too many is `Unfit`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from onnx2c.emit.instruction import Instruction, Unfit, Value


def lifetimes(
    instructions: Sequence[Instruction], loops: Iterable[range], arguments: Iterable[Value]
) -> dict[Value, list[int]]:
    """The first and last moment of each value. Instruction `n` reads at moment `2n`, and writes at `2n + 1`.

    `loops` are the instructions of each loop, the inner ones first.
    """
    spans = {value: [-1, -1] for value in arguments}
    for place, instruction in enumerate(instructions):
        for moment, registers in (2 * place, instruction.reads), (2 * place + 1, instruction.writes):
            for register in registers:
                if isinstance(register, Value):
                    spans.setdefault(register, [moment, moment])[1] = moment
    for start, stop in ((2 * loop.start, 2 * loop.stop) for loop in loops):
        for span in spans.values():
            if span[0] < start <= span[1] < stop:
                span[1] = stop - 1  # the next pass needs it again
    return spans


def allocate(
    instructions: Sequence[Instruction], spans: Mapping[Value, list[int]], reserved: Collection[str]
) -> dict[Value, str]:
    """Values with the fewest choices go first. A copy gets the register of its source if it can, and so vanishes."""
    sources = {each.writes[0]: each.reads[0] for each in instructions if each.is_copy}
    compact = _in_short_encodings(instructions)
    occupied = dict.fromkeys(reserved, -1)  # a bit for each moment
    given: dict[Value, str] = {}
    for value in sorted(spans, key=lambda value: (len(value.bank.registers), spans[value][0])):
        first, last = spans[value]
        moments = (1 << last + 2) - (1 << first + 1)
        choices = (
            value.bank.registers if value in compact or len(value.bank.registers) <= 8 else value.bank.registers[::-1]
        )
        if isinstance(source := sources.get(value), Value) and source in given and given[source] in choices:
            choices = (given[source], *choices)
        register = next((each for each in choices if not occupied.get(each, 0) & moments), None)
        if register is None:
            raise Unfit
        given[value], occupied[register] = register, occupied.get(register, 0) | moments
    return given


def _in_short_encodings(instructions: Sequence[Instruction]) -> set[object]:
    """Pointers, and what is only loaded: an access is half as long if both are among the first registers."""
    loaded = {each.writes[0] for each in instructions if each.is_load}
    computed = {register for each in instructions if not each.is_load for register in each.writes}
    return {*(loaded - computed), *(each.address.base for each in instructions if each.address)}
