"""The steps that the Helium kernels share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from onnx2c.ir.layers import Layer
from onnx2c.kernels.routine import Routine

REQUIRES = "defined(__GNUC__) && defined(__ARMEL__) && defined(__ARM_FEATURE_MVE)"

# A vector instruction takes two cycles on a Cortex-M55, less where a load overlaps arithmetic.
CYCLES_PER_INSTRUCTION = 1.6

VECTOR_BYTES = 16
BYTE_REACH = 127  # of the immediate in a load or a store of bytes


class VectorRoutine(Routine):
    """Predicates come from `vctp`, and stay in force for each `vpst` until the next one."""

    _saved_vector_bytes = 0

    @property
    def stack_bytes(self) -> int:
        return super().stack_bytes + self._saved_vector_bytes

    def use_all_vectors(self) -> None:
        """q4 to q7 belong to the caller."""
        self._saved_vector_bytes = 4 * VECTOR_BYTES

    def _entry(self) -> list[str]:
        return ["vpush {d8-d15}"] * bool(self._saved_vector_bytes) + super()._entry()

    def _exit(self) -> list[str]:
        if not self._saved_vector_bytes:
            return super()._exit()
        return [*super()._exit()[:-1], "pop {r4-r11, lr}", "vpop {d8-d15}", "bx lr"]

    def load_fifth_argument(self, register: str) -> None:
        """Only after the last `slot`."""
        self(f"ldr {register}, [sp, #{self.stack_bytes}]")

    def keep_lanes(self, lanes: int, bits: int, spare: str) -> None:
        self.set(spare, lanes)
        self(f"vctp.{bits} {spare}")

    def masked(self, instruction: str, where: bool = True) -> None:
        """A load or a store of only the kept lanes. The others are not touched in memory, and load as zero."""
        if where:
            mnemonic, rest = instruction.split(".", 1)
            self("vpst", f"{mnemonic}t.{rest}")
        else:
            self(instruction)

    def advancing(self, access: str, pointer: str, step: int, masked: bool = False) -> None:
        """A load or a store of bytes at `pointer`, such as "vldrb.u8 q0", which then moves on by `step`."""
        if abs(step) <= BYTE_REACH:
            self.masked(f"{access}, [{pointer}], #{step}", masked)
        else:
            self.masked(f"{access}, [{pointer}]", masked)
            self.add(pointer, step)

    @contextmanager
    def hardware_loop(self, count: str, expected: float) -> Iterator[None]:
        """Run the body as often as the register says, at least once. lr counts."""
        self(f"dls lr, {count}")
        with self.body(expected) as again:
            yield
            self(f"le lr, {again}")

    def scale(self, sums: str, multipliers: str, left: int) -> None:
        if left:
            self(f"vshl.i32 {sums}, {sums}, #{left}")
        self(f"vmulh.s32 {sums}, {sums}, {multipliers}")

    def narrow(self, target: str, source: str, shift: int, half: str = "b") -> None:
        """Shift 32-bit lanes right, rounding, and saturate them into the bottom or top ("t") halves of `target`'s.

        Never use `vqshrn`, which does not round: GNU as 2.40 assembles it as `vqrshrn`.
        """
        if shift > 16:
            self(f"vshr.s32 {source}, {source}, #{shift - 16}")
        self(f"vqrshrn{half}.s32 {target}, {source}, #{min(shift, 16)}")

    def to_bytes(self, target: str, source: str, zero_point: str, half: str = "b") -> None:
        """Add a general register to 16-bit lanes, and saturate them into the bottom or top bytes of `target`'s."""
        self(f"vqadd.s16 {source}, {source}, {zero_point}", f"vqmovn{half}.s16 {target}, {source}")

    def clamp(self, vector: str, layer: Layer, spare: str) -> None:
        """Lanes of 8 bits."""
        if layer.low > -128:
            self(f"vmov.i8 {spare}, #{int(layer.low) & 255}", f"vmax.s8 {vector}, {vector}, {spare}")
        if layer.high < 127:
            self(f"vmov.i8 {spare}, #{int(layer.high) & 255}", f"vmin.s8 {vector}, {vector}, {spare}")
