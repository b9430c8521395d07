"""Straight-line code over named values. This file chooses their registers, and where each load goes.

A load takes two cycles, but only one right after another load. So a load waits until its value is needed, and then
takes along as many of the loads that follow as there are registers for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from onnx2c.kernels.dsp.assembly import Code, Unfit, address


@dataclass(eq=False, slots=True)
class Value:
    """An instruction, and what it computes."""

    mnemonic: str
    operands: tuple[Operand, ...]
    suffix: str = ""
    offset: int | str | None = None  # loads and stores; their base is the last operand
    has_result: bool = True
    into: str | None = None  # a fixed register for the result
    after: Value | None = None  # the store that a load reads back

    @property
    def is_load(self) -> bool:
        return self.offset is not None and self.has_result

    @property
    def needs_register(self) -> bool:
        return self.has_result and self.into is None


Operand: TypeAlias = "Value | str"  # text is a fixed register or an immediate


class Block:
    """Loads move, so the block must change neither their fixed base registers nor memory that it has yet to load."""

    def __init__(self) -> None:
        self._order: dict[Value, None] = {}

    def load(self, base: Operand, offset: int | str, mnemonic: str = "ldr") -> Value:
        """It costs nothing unless its value is used."""
        return Value(mnemonic, (base,), offset=offset)

    def slot(self, offset: int) -> Value:
        return self.load("sp", offset)

    def compute(self, mnemonic: str, *operands: Operand, suffix: str = "", into: str | None = None) -> Value:
        return self._append(Value(mnemonic, operands, suffix, into=into))

    def accumulate(self, mnemonic: str, *operands: Operand, total: Operand, suffix: str = "") -> Operand:
        """An instruction whose last operand is a running total, which stays in its register if that is fixed."""
        if isinstance(total, str):
            self.compute(mnemonic, *operands, total, suffix=suffix, into=total)
            return total
        return self.compute(mnemonic, *operands, total, suffix=suffix)

    def widen(self, word: Operand, odd: int) -> Value:
        """The even or the odd bytes of a word, as two int16."""
        return self.compute("sxtb16", word, suffix="ror #8" if odd else "")

    def pack(self, low: Operand, high: Operand) -> Value:
        return self.compute("pkhbt", low, high, suffix="lsl #16")

    def interleave(self, first: Operand, second: Operand) -> tuple[Value, Value]:
        """The lower halves of two words, and their upper halves."""
        return self.pack(first, second), self.compute("pkhtb", second, first, suffix="asr #16")

    def maximum(self, left: Operand, right: Operand) -> Value:
        """Of each of four int8."""
        self.compute("ssub8", left, right)
        return self.compute("sel", left, right)

    def minimum(self, left: Operand, right: Operand) -> Value:
        self.compute("ssub8", left, right)
        return self.compute("sel", right, left)

    def store(self, value: Operand, base: Operand, offset: int, mnemonic: str = "str") -> None:
        self._append(Value(mnemonic, (value, base), offset=offset, has_result=False))

    def park(self, value: Value, slot: int) -> Value:
        """Free a value's register until its next use."""
        store = self._append(Value("str", (value, "sp"), offset=slot, has_result=False))
        return Value("ldr", ("sp",), offset=slot, after=store)

    def compare(self, left: Operand, right: Operand) -> None:
        self._append(Value("cmp", (left, right), has_result=False))

    def _append(self, value: Value) -> Value:
        for operand in value.operands:
            if isinstance(operand, Value) and operand not in self._order:
                self._append(operand)
        self._order[value] = None
        return value

    def lines(self, registers: Sequence[str]) -> Iterator[str]:
        order = _group_loads(list(self._order), len(registers))
        uses = Counter(operand for value in order for operand in value.operands)
        free = set(range(len(registers)))
        held: dict[Value, int] = {}
        for value in order:
            texts = [operand if isinstance(operand, str) else registers[held[operand]] for operand in value.operands]
            if value.offset is not None:
                texts[-1] = address(texts[-1], value.offset)
            for operand in value.operands:
                uses[operand] -= 1
                if isinstance(operand, Value) and not uses[operand]:
                    free.add(held[operand])
            if value.needs_register:
                held[value] = min(free) if value.is_load else max(free)  # loads into r0 to r7 are half as long
                if uses[value]:
                    free.remove(held[value])
            if value.has_result:
                texts.insert(0, value.into or registers[held[value]])
            yield f"{value.mnemonic} {', '.join(filter(None, [*texts, value.suffix]))}"


def _pressure(order: list[Value]) -> list[int]:
    """How many registers are taken after each instruction."""
    live: set[Value] = set()
    counts = []
    for value in reversed(order):
        counts.append(len(live) + (value.needs_register and value not in live))
        live.discard(value)
        live.update(operand for operand in value.operands if isinstance(operand, Value))
    return counts[::-1]


def _group_loads(order: list[Value], registers: int) -> list[Value]:
    pressure = _pressure(order)
    if max(pressure, default=0) > registers:
        raise Unfit
    grouped: dict[Value, None] = {}
    for here, value in enumerate(order):
        if value in grouped:
            continue
        group = [value]
        peak = pressure[here]
        for there in range(here + 1, len(order) if value.is_load else 0):
            later = order[there]
            if peak == registers:
                break
            if later.is_load and later not in grouped and _can_join(later, group, grouped):
                group.append(later)
                pressure[here:there] = [count + 1 for count in pressure[here:there]]
                peak += 1
            peak = max(peak, pressure[there])
        # Addresses come first: a load waits a cycle for an address that the one just before it fetched.
        bases = {load.operands[-1] for load in group}
        grouped.update(dict.fromkeys(sorted(group, key=lambda load: load not in bases)))
    return list(grouped)


def _can_join(load: Value, group: list[Value], done: dict[Value, None]) -> bool:
    base = load.operands[0]
    has_base = isinstance(base, str) or base in done or (base in group and len(group) > 1)
    return has_base and (load.after is None or load.after in done)


@contextmanager
def scheduled(code: Code, registers: Sequence[str]) -> Iterator[Block]:
    """Append a block to `code`, with its values in `registers`."""
    block = Block()
    yield block
    code(*block.lines(registers))
