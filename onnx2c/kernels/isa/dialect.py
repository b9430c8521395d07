"""The kinds of C that a kernel may be written in: plain, or with the intrinsics of one instruction set."""

from __future__ import annotations

from typing import NamedTuple

from onnx2c.emit.unit import Unit


class Dialect(NamedTuple):
    """An algorithm's template holds its loops, and imports its steps from a file of macros in the dialect's folder."""

    name: str
    requires: str = ""  # a preprocessor condition
    header: str = ""
    folder: str = "isa/plain"
    lanes: int = 1  # of 32 bits, in one variable
    stack_bytes: int = 0  # that a function takes to save and spill vectors

    @property
    def is_vector(self) -> bool:
        return self.lanes > 1

    def include(self, unit: Unit) -> None:
        if self.header:
            unit.include(self.header)

    def macros(self, algorithm: str) -> str:
        return f"{self.folder}/{algorithm}.j2"


PLAIN = Dialect("plain")
