"""`NAME.weights` as it is collected, and how the C reaches into it. docs/guides/weights-file.md has the format."""

from __future__ import annotations

import re
import struct
import zlib
from collections.abc import Callable, Hashable
from typing import NamedTuple

from onnx2c.ir.c_types import value_type
from onnx2c.ir.dtypes import Array

FORMAT = 1
MAGIC = b"O2CW"
HEADER_BYTES = 32
POINTER = "weights_file"  # the name of the file's start, in every function that needs it
_ALIGNMENT = 8
_NAME = re.compile(r"/\*.*?\*/|\b([A-Za-z_]\w*)(\(?)")  # outside comments


class Entry(NamedTuple):
    name: str
    offset: int
    array: Array  # of rank 0 for a number

    @property
    def declaration(self) -> str:
        c_type = f"const {value_type(self.array.dtype)}"
        pointer = f"({c_type} *)(const void *)({POINTER} + {self.offset})"
        return f"{c_type} *const {self.name} = {pointer};" if self.array.ndim else f"{c_type} {self.name} = *{pointer};"


class WeightsFile:
    def __init__(self) -> None:
        self._entries: dict[Hashable, Entry] = {}
        self._named: dict[str, Entry] = {}
        self._end = HEADER_BYTES
        self.readers: set[str] = set()  # the functions that take the file as their first parameter

    @property
    def size(self) -> int:
        return self._end + -self._end % _ALIGNMENT

    @property
    def names(self) -> list[str]:
        return list(self._named)

    def entry(self, key: Hashable, array: Array, new_name: Callable[[], str] | None) -> Entry:
        """Equal values share nothing, since the next file may part them. Only equal keys do."""
        key = key, array.dtype, array.shape
        if key not in self._entries:
            offset = self._end + -self._end % max(array.itemsize, 4)
            self._entries[key] = entry = Entry(new_name() if new_name else "", offset, array)
            self._named |= {entry.name: entry} if new_name else {}
            self._end = offset + array.nbytes
        assert self._entries[key].array is array or self._entries[key].array.tobytes() == array.tobytes()
        return self._entries[key]

    def reached_from(self, body: str) -> str | None:
        """The body of a function, with the entries that it names declared, and the file passed on to its callees.

        None if it has no need of the file.
        """

        def with_file(found: re.Match[str]) -> str:
            return f"{found[0]}{POINTER}, " if found[2] and found[1] in self.readers else found[0]

        passed_on = _NAME.sub(with_file, body).replace(f"{POINTER}, )", f"{POINTER})")
        names = dict.fromkeys(name for name, _ in _NAME.findall(body) if name in self._named)
        lines = [self._named[name].declaration for name in names]
        if names and "#if" in body:  # a side that is not compiled may be the only one to use it
            lines.append(" ".join(f"(void){name};" for name in names))
        return "".join(f"    {line}\n" for line in lines) + passed_on if names or passed_on != body else None

    def contents(self, layout_hash: str, weights_hash: str) -> bytes:
        data = bytearray(self.size)
        for _, offset, array in self._entries.values():
            data[offset : offset + array.nbytes] = array.astype(array.dtype.newbyteorder("<")).tobytes()
        struct.pack_into("<IQQ", data, 12, self.size, int(layout_hash, 16), int(weights_hash, 16))
        struct.pack_into("<4sII", data, 0, MAGIC, FORMAT, zlib.crc32(data[12:]))
        return bytes(data)
