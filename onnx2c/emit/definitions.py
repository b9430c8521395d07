"""What a C file is made of, as records. Each says what it uses, so nothing has to read the C to find out."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from onnx2c.ir.dims import Symbol
from onnx2c.ir.dtypes import Array

FILE_POINTER = "weights_file"  # the name of the weights file's start, in every function that needs it
STAGED_POINTER = "staged"  # the same for the weights that are staged for one node


class Branch(NamedTuple):
    """One side of the `#if` around a tuned kernel."""

    switch: str  # the macro that says whether the tuned side is compiled
    is_tuned: bool


class FileEntry(NamedTuple):
    """An array in the weights file or among staged weights, or with rank 0 a number."""

    name: str
    offset: int
    array: Array
    pointer: str = FILE_POINTER  # from which the offset counts


@dataclass
class BodyUses:
    """All that one body asked for while it was written."""

    definitions: dict[Definition, set[Branch | None]] = field(default_factory=dict)  # None is outside any `#if`
    entries: dict[str, FileEntry] = field(default_factory=dict)  # by name
    symbols: dict[Symbol, None] = field(default_factory=dict)
    code_bytes: int = 0  # what its statements declared
    has_staged_parameter: bool = False  # Its callers say where that points, so they do not pass on their own.
    calls_for_weights: bool = False  # It gives the file's pointer to NAME_read_weights.

    @property
    def callees(self) -> list[CFunction]:
        return [used for used in self.definitions if isinstance(used, CFunction)]


@dataclass(eq=False, kw_only=True)
class Definition:
    label: str = ""  # its name within its own model
    name: str = ""  # its name in the C, which is another if models share it
    uses: BodyUses = field(default_factory=BodyUses)
    users: dict[str, None] = field(default_factory=dict)  # a line about each node that it serves


@dataclass(eq=False)
class Include(Definition):
    """A system header, such as `arm_mve.h`."""


@dataclass(eq=False)
class FlashArray(Definition):
    array: Array  # flat, as it lies in memory
    align: int


@dataclass(eq=False)
class Struct(Definition):
    fields: Sequence[str]


@dataclass(eq=False)
class HelperFunction(Definition):
    """One of `codegen/helpers/`, which are the same in every model."""

    text: str


class FunctionKind(enum.Enum):
    APART = enum.auto()  # never inlined, so its stack is as planned, and other models can call it
    LOCAL = enum.auto()  # the compiler may inline it
    INLINE = enum.auto()
    ASSEMBLY = enum.auto()
    JOB = enum.auto()  # NAME_run_on_cores calls it, so it finds the weights file among its data
    PUBLIC = enum.auto()  # in the model's header


@dataclass(eq=False)
class CFunction(Definition):
    """Its callees and constants are in `uses`. One that needs the weights file or staged weights takes them first."""

    parameters: Sequence[str]
    lines: Sequence[str]
    kind: FunctionKind = FunctionKind.APART
    returns: str = "void"
    directives: Sequence[str] = ()  # for the assembler

    @cached_property
    def pointers(self) -> list[str]:
        """The pointers to weights that the function takes before its own parameters."""
        needed = {entry.pointer for entry in self.uses.entries.values()}
        needed.update(*(callee.pointers for callee in self.uses.callees))
        if self.uses.calls_for_weights:
            needed.add(FILE_POINTER)
        if self.uses.has_staged_parameter:
            needed.discard(STAGED_POINTER)
        return sorted(needed)

    @property
    def reads_file(self) -> bool:
        return FILE_POINTER in self.pointers

    def call(self, *arguments: int | str) -> str:
        """A call of it, as a C expression."""
        return f"{self.name}({', '.join([*self.pointers, *map(str, arguments)])})"

    def __str__(self) -> str:
        assert not self.pointers, f"{self.label} takes the weights file or staged weights, so use its `call`"
        return self.name
