"""The tables of one staging, as they are collected. They lie together, and code reaches them through one pointer."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from onnx2c.emit.definitions import STAGED_POINTER, FileEntry
from onnx2c.ir.dtypes import UINT8, Array
from onnx2c.planner.plan import aligned


class Contents(NamedTuple):
    """The bytes that a staging holds. A portable stand-in has its own, unless there is a weights file."""

    own: Array
    of_stand_in: Array


class StagedTables:
    def __init__(self, room: int, stem: str) -> None:
        self._room, self._stem = room, stem
        self._entries: dict[Hashable, FileEntry] = {}
        self._hints: Counter[str] = Counter()
        self._end = 0
        self._alignment = 8

    def has_room(self, hint: str, array: Array, key: Hashable, align: int) -> bool:
        is_there = (hint, key, array.dtype, array.shape) in self._entries
        return is_there or self._next_offset(array, align) + array.nbytes <= self._room

    def entry(self, hint: str, array: Array, key: Hashable, align: int = 4) -> FileEntry:
        """Names do not depend on the layer, so that equal layers and blocks share code."""
        assert self.has_room(hint, array, key, align), f"no room was planned for {hint}"
        key = hint, key, array.dtype, array.shape
        if key not in self._entries:
            offset = self._next_offset(array, align)
            self._hints[hint] += 1
            name = f"{self._stem}_{hint}_{self._hints[hint]}"
            self._entries[key] = FileEntry(name, offset, array, STAGED_POINTER)
            self._end = offset + array.nbytes
            self._alignment = max(self._alignment, align)
        return self._entries[key]

    def contents(self) -> Array:
        """Little-endian, in whole doublewords, or vectors if a table is aligned to those."""
        data = np.zeros(aligned(self._end, self._alignment), UINT8)
        for entry in self._entries.values():
            array = entry.array.astype(entry.array.dtype.newbyteorder("<"))
            data[entry.offset : entry.offset + array.nbytes] = np.frombuffer(array.tobytes(), UINT8)
        return data

    def _next_offset(self, array: Array, align: int) -> int:
        return aligned(self._end, max(array.itemsize, align))
