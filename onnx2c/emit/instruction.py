"""One machine instruction, for any instruction set."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from onnx2c.target.timing import Kind

FLAGS = "flags"


class Unfit(Exception):
    """The code needs more registers, or a longer offset, than the CPU has."""


class Bank(NamedTuple):
    """The registers that a value may get, in the order of preference."""

    file: str  # banks of one file compete for its registers
    registers: tuple[str, ...]


class Value:
    """A variable, for which the allocator finds a register. It may be written more than once."""

    __slots__ = ("bank",)

    def __init__(self, bank: Bank) -> None:
        self.bank = bank


Register: TypeAlias = Value | str  # one that is given by name is kept from the allocator in the whole routine


class Shifted(NamedTuple):
    register: Register
    shift: str  # such as "lsl"
    bits: int


class Lane(NamedTuple):
    vector: Register
    number: int


class Address(NamedTuple):
    base: Register
    offset: int | Register | Shifted = 0
    step: int = 0  # added to the base after the access


Operand: TypeAlias = Register | int | Shifted | Lane | Address | list[Register]


class Opcode(NamedTuple):
    """What an instruction set says of a mnemonic."""

    kind: Kind
    results: int = 1  # how many operands it writes. They come first, except for the list that a transfer loads
    updates: bool = False  # whether it reads them too
    sets_flags: bool = False
    reads_flags: bool = False


def opcodes(kind: Kind, mnemonics: str, **traits: Any) -> dict[str, Opcode]:
    return dict.fromkeys(mnemonics.split(), Opcode(kind, **traits))


class Instruction:
    __slots__ = ("address", "condition", "mnemonic", "opcode", "operands", "reads", "writes")

    def __init__(self, mnemonic: str, opcode: Opcode, operands: tuple[Operand, ...], condition: str = "") -> None:
        """With a `condition` it takes effect only where the flags, or a vector's predicate, say so."""
        self.mnemonic, self.opcode, self.operands, self.condition = mnemonic, opcode, operands, condition
        self.address: Address | None = None
        self.reads: list[Register] = [FLAGS] if opcode.reads_flags or condition else []
        self.writes: list[Register] = [FLAGS] if opcode.sets_flags else []
        for place, operand in enumerate(operands):
            if isinstance(operand, (Value, str)):
                registers = [operand]
            elif isinstance(operand, int):
                continue
            elif isinstance(operand, Address):
                self._take_address(operand)
                continue
            elif isinstance(operand, list):
                (self.writes if opcode.results else self.reads).extend(operand)
                continue
            else:
                registers = [operand[0]]
            if place < opcode.results:
                self.writes += registers
            if place >= opcode.results or opcode.updates:
                self.reads += registers

    def _take_address(self, address: Address) -> None:
        self.address = address
        self.reads.append(address.base)
        if not isinstance(address.offset, int):
            self.reads.append(address.offset.register if isinstance(address.offset, Shifted) else address.offset)
        if address.step:
            self.writes.append(address.base)

    @property
    def is_load(self) -> bool:
        return self.address is not None and self.opcode.results > 0

    @property
    def is_copy(self) -> bool:
        return self.mnemonic in ("mov", "mv") and not self.condition and isinstance(self.operands[1], Value)
