"""Thumb-2 that keeps count of its own size and time, so that a kernel's estimate cannot drift from its code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onnx2c.kernels.kernel import Unit
from onnx2c.kernels.routine import MAX_IMMEDIATE, SAVED_BYTES, Assembly

REGISTERS = (*(f"r{number}" for number in range(13)), "lr")

# Times are those of a Cortex-M4, halfway between memory with no wait states and flash with five behind a small cache.
CACHE_BYTES = 1024
CODE_STALL_PER_BYTE = 0.08
DATA_STALL_PER_BYTE = 2.5 / 16
BRANCH_REFILL = 2

_SHORT_ACCESS = re.compile(r"(?:ldr|str) r[0-7], \[(r[0-7]|sp), #(\d+)\]")


class Unfit(Exception):
    """The code needs more registers, or a longer offset, than the CPU has."""


def address(base: str, offset: int | str) -> str:
    if isinstance(offset, str):
        return f"[{base}, {offset}]"
    if not 0 <= offset <= MAX_IMMEDIATE:
        raise Unfit
    return f"[{base}, #{offset}]"


def registers_except(*taken: str) -> list[str]:
    return [register for register in REGISTERS if register not in taken]


def _size(line: str) -> int:
    if match := _SHORT_ACCESS.match(line):
        offset = int(match[2])
        return 2 if offset % 4 == 0 and offset < (1024 if match[1] == "sp" else 128) else 4
    return 4


class Code(Assembly):
    """Its loops have constant trip counts, so `cycles` is the time of one pass through it."""

    def __init__(self, hint: str = "routine") -> None:
        super().__init__()
        self.hint = hint
        self.size = 0
        self.cycles = 0.0
        self._calls: dict[int, Code] = {}  # by line
        self._after_load = False

    def __call__(self, *instructions: str) -> None:
        super().__call__(*instructions)
        for line in instructions:
            is_load = line.startswith("ldr")
            self.size += _size(line)
            self.cycles += 2 if is_load and not self._after_load else 1
            self._after_load = is_load

    def place(self, label: str) -> None:
        super().place(label)
        self._after_load = False

    def load(self, register: str, slot: int) -> None:
        self(f"ldr {register}, {address('sp', slot)}")

    def store(self, register: str, slot: int) -> None:
        self(f"str {register}, {address('sp', slot)}")

    def add_to_slot(self, slot: int, amount: int, spare: str) -> None:
        if amount:
            self.load(spare, slot)
            self.add(spare, amount)
            self.store(spare, slot)

    def read_flash(self, size: int) -> None:
        """Count the time that `size` bytes of weights take to arrive."""
        self.cycles += size * DATA_STALL_PER_BYTE

    def call(self, routine: Code) -> None:
        """A routine shares its caller's stack slots, and may use every register."""
        self._calls[len(self._lines)] = routine
        self("bl")
        self.cycles += routine.cycles + 2 * BRANCH_REFILL

    @property
    def routines(self) -> set[Code]:
        return set(self._calls.values())

    def define(self, unit: Unit, hint: str, parameters: str) -> str:
        """Write it and its routines into the C file, and return its name."""
        calls = {at: f"bl {routine.define(unit, routine.hint, 'void')}" for at, routine in self._calls.items()}
        return unit.assembly(hint, parameters, [calls.get(at, line) for at, line in enumerate(self._lines)])

    def _fetched_bytes(self) -> int:
        return self.size + sum(routine.size for routine in self._calls.values())

    @contextmanager
    def body(self, trips: float) -> Iterator[str]:
        cycles, size = self.cycles, self._fetched_bytes()
        with super().body(trips) as again:
            yield again
        size = self._fetched_bytes() - size
        stalls = size * CODE_STALL_PER_BYTE if size > CACHE_BYTES else 0
        self.cycles += (trips - 1) * (self.cycles - cycles + BRANCH_REFILL + stalls)

    @contextmanager
    def repeat_in_slot(self, trips: int, slot: int, spare: str) -> Iterator[None]:
        """The count waits on the stack, so the body may use every register."""
        with self.repeat(trips, spare):
            if trips > 1:
                self.store(spare, slot)
            yield
            if trips > 1:
                self.load(spare, slot)

    @contextmanager
    def while_lower(self, times: int, step_back: Callable[[], None] | None = None) -> Iterator[None]:
        """Repeat a body that compares a rising pointer with a limit, up to the pass in which the two are equal.

        With `step_back`, call that and make one pass more. This is how a remainder is done without code of its own:
        as a whole block that overlaps the one before.
        """
        with self.body(times + bool(step_back)) as again:
            yield
            self(f"blo {again}")
        if step_back:
            done = self.label()
            self(f"bhi {done}f")
            step_back()
            self(f"b {again}")
            self.place(done)

    def unrolled(self, total: int, unroll: int, counter: str, body: Callable[[int], None]) -> None:
        """Do `total` items, `unroll` at a time. `body(n)` does n items and moves its pointers past them."""
        passes, rest = divmod(total, unroll)
        if passes:
            with self.repeat(passes, counter):
                body(unroll)
        if rest:
            body(rest)


class Function(Code):
    """A function under the AAPCS that may use every register, with `frame` bytes of slots above SP."""

    def __init__(self, frame: int = 0) -> None:
        super().__init__()
        self._frame = frame + (frame + SAVED_BYTES) % 8
        self("push {r4-r11, lr}")
        self.add("sp", -self._frame)

    @property
    def stack_bytes(self) -> int:
        return SAVED_BYTES + self._frame

    def leave(self) -> None:
        self.add("sp", self._frame)
        self("pop {r4-r11, pc}")
        self.cycles += 2 * (SAVED_BYTES // 4 + BRANCH_REFILL)
