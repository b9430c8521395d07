"""Write Thumb assembly, and keep count of its size and of the instructions that it runs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onnx2c.kernels.kernel import Unit

LOW_REGISTERS = tuple(f"r{number}" for number in range(8))
MAX_IMMEDIATE = 4095  # of a Thumb-2 sum, load or store
SAVED_BYTES = 36  # r4 to r11, and lr

# How many instructions a Thumb-1 branch can jump back over, with a margin.
_CONDITIONAL_REACH = 120
_UNCONDITIONAL_REACH = 1000


class Assembly:
    """A run of instructions. Calling it appends some.

    Without `thumb2` it keeps to Armv6-M, where some steps need a `spare` low register, which they overwrite. Constants
    are built from immediates, as literal pools fail in execute-only memory.
    """

    def __init__(self, thumb2: bool = True) -> None:
        self.thumb2 = thumb2
        self.executed = 0.0  # instructions in one pass through it
        self._lines: list[str] = []
        self._trips = 1.0
        self._labels = 0

    def __call__(self, *instructions: str) -> None:
        self._lines += instructions
        self.executed += self._trips * len(instructions)

    def set(self, register: str, value: int) -> None:
        """In Thumb-1 the register must be a low one."""
        if self.thumb2:
            self(f"movw {register}, #{value & 0xFFFF}")
            if value >> 16:
                self(f"movt {register}, #{value >> 16 & 0xFFFF}")
        elif value < 0:
            self.set(register, -value)
            self(f"rsbs {register}, {register}, #0")
        elif value < 256:
            self(f"movs {register}, #{value}")
        else:
            zeros = (value & -value).bit_length() - 1
            shift = zeros if value >> zeros < 256 else 8
            self.set(register, value >> shift)
            self(f"lsls {register}, {register}, #{shift}")
            self.add(register, value % (1 << shift))

    def add(self, register: str, value: int, spare: str = "") -> None:
        """Add any constant. Thumb-2 needs no spare, nor does a low register that changes by 510 or less."""
        operation, rest = ("add" if value > 0 else "sub"), abs(value)
        if self.thumb2:
            self.set_sum(register, register, value)
        elif register in LOW_REGISTERS and rest <= 510:
            self(*(f"{operation}s {register}, #{part}" for part in (min(rest, 255), rest - 255) if part > 0))
        elif value:
            self.set(spare, value)
            self(f"add {register}, {spare}")

    def set_sum(self, register: str, source: str, value: int) -> None:
        """`source` plus any constant, in Thumb-2. It leaves the flags alone."""
        operation, rest = "sub" if value < 0 else "add", abs(value)
        while rest > MAX_IMMEDIATE:
            below = rest.bit_length() - 8  # a larger immediate is eight bits at any position
            self(f"{operation} {register}, {source}, #{rest >> below << below}")
            source, rest = register, rest % (1 << below)
        if rest or source != register:
            self(f"{operation}w {register}, {source}, #{rest}")

    def label(self) -> str:
        self._labels += 1
        return str(self._labels)

    def place(self, label: str) -> None:
        self._lines.append(f"{label}:")

    @contextmanager
    def body(self, trips: float) -> Iterator[str]:
        """Code that is expected to run `trips` times. Gives the target for a branch back to its start."""
        label, outer = self.label(), self._trips
        self.place(label)
        self._trips *= trips
        yield f"{label}b"
        self._trips = outer

    @contextmanager
    def while_unequal(self, trips: float) -> Iterator[None]:
        """A loop whose body ends by setting the flags. A very long one overwrites lr in Thumb-1."""
        start = len(self._lines)
        with self.body(trips) as again:
            yield
            length = len(self._lines) - start
            if self.thumb2 or length < _CONDITIONAL_REACH:
                self(f"bne {again}")
            else:
                done = self.label()
                self(f"beq {done}f", f"{'b' if length < _UNCONDITIONAL_REACH else 'bl'} {again}")
                self.place(done)

    @contextmanager
    def repeat(self, trips: int, counter: str, spare: str = "") -> Iterator[None]:
        """Run the body `trips` times, at least once. `counter` is a slot, or in Thumb-2 a register."""
        if trips == 1:
            yield
        elif counter.startswith("["):
            self.set(spare, trips)
            self(f"str {spare}, {counter}")
            with self.while_unequal(trips):
                yield
                self(f"ldr {spare}, {counter}", f"subs {spare}, #1", f"str {spare}, {counter}")
        else:
            self.set(counter, trips)
            with self.while_unequal(trips):
                yield
                self(f"subs {counter}, #1")

    @contextmanager
    def until(self, pointer: str, end: str, trips: int, step: int, spare: str) -> Iterator[None]:
        """Like `repeat`, for a body that advances `pointer` by `step`. Any register can be `end`, in Thumb-1 too."""
        if trips == 1:
            yield
        else:
            self(f"mov {end}, {pointer}")
            self.add(end, trips * step, spare)
            with self.while_unequal(trips):
                yield
                self(f"cmp {pointer}, {end}")


class Routine(Assembly):
    """A leaf function that may use r0 to r12 and lr."""

    def __init__(self, hint: str, parameters: str, thumb2: bool = True) -> None:
        super().__init__(thumb2)
        self.hint = hint
        self.parameters = parameters
        self._frame_bytes = 0

    @property
    def code_bytes(self) -> int:
        return 24 + len(self._lines) * (4 if self.thumb2 else 2)

    @property
    def stack_bytes(self) -> int:
        return SAVED_BYTES + self._frame_bytes

    def slot(self) -> str:
        """The address of a new word on the stack. Slots follow each other, from sp."""
        self._frame_bytes += 4
        return f"[sp, #{self._frame_bytes - 4}]"

    def define(self, unit: Unit) -> str:
        """Put the function into the C file, and return its name."""
        return unit.assembly(self.hint, self.parameters, [*self._entry(), *self._lines, *self._exit()])

    def _entry(self) -> list[str]:
        frame = [f"sub sp, #{self._frame_bytes}"] if self._frame_bytes else []
        if self.thumb2:
            return ["push {r4-r11, lr}", *frame]
        return ["push {r4-r7, lr}", *(f"mov r{low}, r{low + 4}" for low in range(4, 8)), "push {r4-r7}", *frame]

    def _exit(self) -> list[str]:
        frame = [f"add sp, #{self._frame_bytes}"] if self._frame_bytes else []
        if self.thumb2:
            return [*frame, "pop {r4-r11, pc}"]
        return [*frame, "pop {r4-r7}", *(f"mov r{low + 4}, r{low}" for low in range(4, 8)), "pop {r4-r7, pc}"]


@dataclass
class Pointer:
    """A register that reaches any offset from where it started, by moving when an immediate is too short."""

    code: Assembly
    register: str
    moved: int = 0

    def reach(self, offset: int, low: int, high: int, spare: str = "") -> int:
        """The immediate, within `low..high`, that now addresses `offset`."""
        if not low <= offset - self.moved <= high:
            self.move_to(offset, spare)
        return offset - self.moved

    def move_to(self, offset: int, spare: str = "") -> None:
        self.code.add(self.register, offset - self.moved, spare)
        self.moved = offset

    def restart_at(self, offset: int, spare: str = "") -> None:
        """Move, and count from there. The body of a loop must start and end with `moved` at 0."""
        self.move_to(offset, spare)
        self.moved = 0
