"""The encoding of an Xtensa instruction, and what follows from it: a macro that assembles it, and C that decodes it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_REGISTER_FILES = {"a": 16, "b": 16, "f": 16, "m": 4, "q": 8}
_OPERAND = re.compile(r"([=+]?)([a-z]+)(?:\*(\d+))?([+-]\d+)?:([\d,-]+)")


class OperandField(NamedTuple):
    is_read: bool
    is_written: bool
    kind: str
    scale: int
    bias: int
    bits: tuple[int, ...]

    @classmethod
    def parse(cls, text: str) -> OperandField:
        found = _OPERAND.fullmatch(text)
        assert found, text
        access, kind, scale, bias, places = found.groups()
        ends = [[int(end) for end in run.split("-")] for run in places.split(",")]
        bits = tuple(bit for run in ends for bit in range(run[0], run[-1] + 1))
        return cls(access != "=", access != "", kind, int(scale or 1), int(bias or 0), bits)

    @property
    def is_register(self) -> bool:
        return self.kind in _REGISTER_FILES

    @property
    def lowest(self) -> int:
        return -(1 << len(self.bits) - 1) if self.kind == "s" else 0

    def value_in(self, word: int) -> int:
        raw = sum((word >> bit & 1) << place for place, bit in enumerate(self.bits))
        return ((raw - self.lowest) % (1 << len(self.bits)) + self.lowest) * self.scale + self.bias


class Encoding(NamedTuple):
    mnemonic: str
    size: int
    base: int
    fields: tuple[OperandField, ...]

    @property
    def mask(self) -> int:
        """The bits that tell it from other instructions."""
        return (1 << 8 * self.size) - 1 - sum(1 << bit for field in self.fields for bit in field.bits)


def encodings(table: str) -> list[Encoding]:
    """`instructions.py` describes the lines of a table."""
    return [
        Encoding(mnemonic, len(base) // 2, int(base, 16), tuple(map(OperandField.parse, operands)))
        for mnemonic, base, *operands in map(str.split, table.strip().splitlines())
    ]


def assembler_macros(instructions: Iterable[Encoding]) -> str:
    """Like a real assembler, they refuse a register of the wrong file, and a number that does not fit."""
    lines = [f".set .L{file}.{file}{n}, {n}" for file, count in _REGISTER_FILES.items() for n in range(count)]
    lines.append(".set .La.sp, 1")
    lines += (line for instruction in instructions for line in _macro(instruction))
    return "\n".join(lines) + "\n"


def _macro(instruction: Encoding) -> Iterator[str]:
    fields = instruction.fields
    yield f".macro {instruction.mnemonic} " + ", ".join(f"x{place}:req" for place in range(len(fields)))
    yield f".set .Lword, {instruction.base}"
    parts = [f"(.Lword >> {8 * place}) & 255" for place in range(instruction.size)]
    for place, field in enumerate(fields):
        given = f"\\x{place}"
        if field.kind == "label":  # It fills the last byte, and its value is known only later.
            parts[-1] = f"{given} - . + {instruction.size - 1 - field.bias}"
            continue
        value = f".L{field.kind}.{given}" if field.is_register else f"({given})"
        yield f".set .Lfield, ({value} - ({field.bias})) / {field.scale}"
        is_inexact = f".Lfield * {field.scale} + ({field.bias}) != {value}"
        yield f".if ({is_inexact}) || ((.Lfield - ({field.lowest})) >> {len(field.bits)})"
        yield f'.error "{instruction.mnemonic} cannot take {given}"'
        yield ".endif"
        yield ".set .Lword, .Lword" + "".join(f" | ((.Lfield >> {n} & 1) << {bit})" for n, bit in enumerate(field.bits))
    yield ".byte " + ", ".join(parts)
    if instruction.mnemonic == "entry":
        # An instruction that traps does not make the core save the older window that holds its registers. This does.
        yield "_or a15, a15, a15"
    yield ".endm"


def c_decoder(instructions: Iterable[Encoding]) -> str:
    """Lines of `INSTRUCTION(name, mask, base, call)`. The call hands the operands in `word` to the function `name`."""
    lines = []
    for instruction in instructions:
        name = instruction.mnemonic.replace(".", "_")
        call = f"{name}({', '.join(map(_c_operand, instruction.fields))})"
        lines.append(f"INSTRUCTION({name}, {instruction.mask:#x}, {instruction.base:#x}, {call})\n")
    return "".join(lines)


def _c_operand(field: OperandField) -> str:
    """A vector, and any register that is written, is passed by its address."""
    weights = [1 << place for place in range(len(field.bits))]
    weights[-1] = field.lowest or weights[-1]
    raw = " + ".join(f"(int32_t)(word >> {bit} & 1) * {w}" for bit, w in zip(field.bits, weights, strict=True))
    value = f"({raw}) * {field.scale} + {field.bias}"
    if not field.is_register:
        return value
    register = f"{field.kind}_registers[{value}]"
    return f"&{register}" if field.is_written or field.kind == "q" else register
