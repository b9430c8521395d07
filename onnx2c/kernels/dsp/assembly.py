"""Thumb-2 text that keeps count of its own size and time, so that a kernel's estimate cannot drift from its code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from onnx2c.kernels.kernel import Unit

REGISTERS = (*(f"r{number}" for number in range(13)), "lr")
MAX_OFFSET = 4095
SAVED_BYTES = 36  # r4 to r11, and lr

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
    if not 0 <= offset <= MAX_OFFSET:
        raise Unfit
    return f"[{base}, #{offset}]"


def registers_except(*taken: str) -> list[str]:
    return [register for register in REGISTERS if register not in taken]


def _size(line: str) -> int:
    if match := _SHORT_ACCESS.match(line):
        offset = int(match[2])
        return 2 if offset % 4 == 0 and offset < (1024 if match[1] == "sp" else 128) else 4
    return 4


class Code:
    """A run of instructions. Its loops have constant trip counts, so `cycles` is the time of one pass through it."""

    def __init__(self, hint: str = "routine") -> None:
        self.hint = hint
        self.size = 0
        self.cycles = 0.0
        self._lines: list[str | Code] = []  # code stands for a call to it
        self._called_size = 0
        self._depth = 0
        self._after_load = False

    def emit(self, *lines: str) -> None:
        for line in lines:
            is_load = line.startswith("ldr")
            self._lines.append(line)
            self.size += _size(line)
            self.cycles += 2 if is_load and not self._after_load else 1
            self._after_load = is_load

    def label(self, name: str | int) -> None:
        self._lines.append(f"{name}:")
        self._after_load = False

    def load(self, register: str, slot: int) -> None:
        self.emit(f"ldr {register}, {address('sp', slot)}")

    def store(self, register: str, slot: int) -> None:
        self.emit(f"str {register}, {address('sp', slot)}")

    def move(self, register: str, value: int) -> None:
        high, low = divmod(value % 2**32, 2**16)
        self.emit(f"movw {register}, #{low}")
        if high:
            self.emit(f"movt {register}, #{high}")

    def add(self, register: str, amount: int, source: str | None = None) -> None:
        """Add any constant, and leave the flags alone."""
        source = source or register
        operation, rest = "sub" if amount < 0 else "add", abs(amount)
        while rest > MAX_OFFSET:
            dropped = rest.bit_length() - 8  # an immediate is eight bits at any position
            part = rest >> dropped << dropped
            self.emit(f"{operation} {register}, {source}, #{part}")
            source, rest = register, rest - part
        if rest or source != register:
            self.emit(f"{operation}w {register}, {source}, #{rest}")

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
        self._lines.append(routine)
        self._after_load = False
        self.size += 4
        self.cycles += 1 + routine.cycles + 2 * BRANCH_REFILL
        self._called_size += routine.size

    @property
    def routines(self) -> set[Code]:
        return {line for line in self._lines if isinstance(line, Code)}

    def define(self, unit: Unit, hint: str, parameters: str) -> str:
        """Write it and its routines into the C file, and return its name."""
        lines = [x if isinstance(x, str) else f"bl {x.define(unit, x.hint, 'void')}" for x in self._lines]
        return unit.assembly(hint, parameters, lines)

    @contextmanager
    def _repeated(self, times: int) -> Iterator[int]:
        self._depth += 1
        self.label(self._depth)
        cycles, size = self.cycles, self.size + self._called_size
        yield self._depth
        size = self.size + self._called_size - size
        stalls = size * CODE_STALL_PER_BYTE if size > CACHE_BYTES else 0
        self.cycles += (times - 1) * (self.cycles - cycles + BRANCH_REFILL + stalls)
        self._depth -= 1

    @contextmanager
    def loop(self, times: int, counter: str, slot: int | None = None) -> Iterator[None]:
        """Count down in a register. Given a stack slot, the count waits there and the body may use the register."""
        if times == 1:
            yield
            return
        self.move(counter, times)
        with self._repeated(times) as start:
            if slot is not None:
                self.store(counter, slot)
            yield
            if slot is not None:
                self.load(counter, slot)
            self.emit(f"subs {counter}, {counter}, #1", f"bne {start}b")

    @contextmanager
    def while_lower(self, times: int, step_back: Callable[[], None] | None = None) -> Iterator[None]:
        """Repeat a body that compares a rising pointer with a limit, up to the pass in which the two are equal.

        With `step_back`, call that and make one pass more. This is how a remainder is done without code of its own:
        as a whole block that overlaps the one before.
        """
        with self._repeated(times + bool(step_back)) as start:
            yield
            self.emit(f"blo {start}b")
        if step_back:
            self.emit("bhi 9f")
            step_back()
            self.emit(f"b {start}b")
            self.label(9)

    def unrolled(self, total: int, unroll: int, counter: str, body: Callable[[int], None]) -> None:
        """Do `total` items, `unroll` at a time. `body(n)` does n items and moves its pointers past them."""
        passes, rest = divmod(total, unroll)
        if passes:
            with self.loop(passes, counter):
                body(unroll)
        if rest:
            body(rest)


class Function(Code):
    """A function under the AAPCS that may use every register, with `frame` bytes of slots above SP."""

    def __init__(self, frame: int = 0) -> None:
        super().__init__()
        self._frame = frame + (frame + SAVED_BYTES) % 8
        self.emit("push {r4-r11, lr}")
        self.add("sp", -self._frame)

    @property
    def stack_bytes(self) -> int:
        return SAVED_BYTES + self._frame

    def leave(self) -> None:
        self.add("sp", self._frame)
        self.emit("pop {r4-r11, pc}")
        self.cycles += 2 * (SAVED_BYTES // 4 + BRANCH_REFILL)
