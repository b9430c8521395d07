"""The steps that every scalar kernel is made of, in each of the two instruction sets."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.geometry import FixedConv, words
from onnx2c.kernels.routine import Pointer, Routine

# Requantisation owns r2 to r6. It leaves its result in VALUE, and TEMPORARY is free before and after it.
VALUE, TEMPORARY, MULTIPLIER = "r2", "r3", "r5"
_LOW_HALF, _MULTIPLIER_TOP = "r4", "r6"

_GNU_CORTEX_M = "defined(__GNUC__) && defined(__ARMEL__) && __ARM_ARCH_PROFILE == 'M'"


class Core(Routine, ABC):
    """A routine for one convolution."""

    requires: ClassVar[str]
    cycles_per_instruction: ClassVar[float]  # typical of these kernels, from the core's manual

    def __init__(self, hint: str, parameters: str, conv: FixedConv) -> None:
        super().__init__(hint, parameters, thumb2=isinstance(self, Thumb2))
        self.conv = conv

    def offsets(self) -> Array:
        """[out channels, 4]: the bytes of each filter's offset. Where there are none, [out channels, 0]."""
        offsets = self.conv.offsets
        return words(np.zeros((self.conv.layer.out_channels, 0)) if offsets is None else offsets[:, None])

    @abstractmethod
    def multipliers(self) -> Array:
        """[out channels, 4]: the bytes of the word that `take_multiplier` expects in MULTIPLIER."""

    @abstractmethod
    def take_multiplier(self) -> None:
        """Get ready to requantise with the word that was loaded into MULTIPLIER."""

    @abstractmethod
    def requantize(self, total: str) -> None:
        """From a sum to its clamped result, in the low byte of VALUE."""

    @abstractmethod
    def load_signed(self, target: str, pointer: Pointer, offset: int) -> None:
        """Load an int8. Both registers are low ones."""

    @abstractmethod
    def multiply_add(self, total: str, factor: str, other: str, spare: str) -> None:
        """`total += factor * other`. `spare` may be `factor`, if that is not needed again."""

    @abstractmethod
    def store(self, pointer: Pointer, offset: int) -> None:
        """Store the result of `requantize`."""


class Thumb2(Core):
    requires = f"{_GNU_CORTEX_M} && defined(__thumb2__)"
    cycles_per_instruction = 1.6

    def multipliers(self) -> Array:
        return words(self.conv.requantization.multipliers[:, None])

    def take_multiplier(self) -> None:
        pass

    def requantize(self, total: str) -> None:
        scale, (low, high) = self.conv.requantization, self.conv.clamp
        if scale.left:
            self(f"lsl {total}, {total}, #{scale.left}")
        self(f"smull {TEMPORARY}, {VALUE}, {total}, {MULTIPLIER}")
        self.add(VALUE, scale.rounding)
        self(f"ssat {VALUE}, #8, {VALUE}, asr #{scale.shift}")
        if low > -128:
            self(f"cmp {VALUE}, #{low}", "it lt", f"movlt {VALUE}, #{low}")
        if high < 127:
            self(f"cmp {VALUE}, #{high}", "it gt", f"movgt {VALUE}, #{high}")

    def load_signed(self, target: str, pointer: Pointer, offset: int) -> None:
        self(f"ldrsb {target}, [{pointer.register}, #{pointer.reach(offset, -255, 4095)}]")

    def multiply_add(self, total: str, factor: str, other: str, spare: str) -> None:
        self(f"mla {total}, {factor}, {other}, {total}")

    def store(self, pointer: Pointer, offset: int) -> None:
        self(f"strb {VALUE}, [{pointer.register}, #{pointer.reach(offset, -255, 4095)}]")


class Thumb1(Core):
    requires = _GNU_CORTEX_M
    cycles_per_instruction = 1.3

    def multipliers(self) -> Array:
        """As two halves, `65536 * top + bottom`. The bottom one is signed, so that no partial product overflows."""
        whole = self.conv.requantization.multipliers.astype(np.int64)[:, None]
        return words(whole + ((whole & 0x8000) << 1))

    def take_multiplier(self) -> None:
        self(f"lsrs {_MULTIPLIER_TOP}, {MULTIPLIER}, #16", f"sxth {MULTIPLIER}, {MULTIPLIER}")

    def requantize(self, total: str) -> None:
        scale, (low, high) = self.conv.requantization, self.conv.clamp
        if total != VALUE:
            self(f"mov {VALUE}, {total}")
        if scale.left:
            self(f"lsls {VALUE}, {VALUE}, #{scale.left}")
        self._high_word_of_product()
        # Shifting in two steps keeps the constant small. Counted from `low`, one unsigned test finds both ends.
        if scale.shift > 1:
            self(f"asrs {VALUE}, {VALUE}, #{scale.shift - 1}")
        self.add(VALUE, 2 * (scale.zero_point - low) + 1, TEMPORARY)
        in_range = self.label()
        self(f"asrs {VALUE}, {VALUE}, #1", f"cmp {VALUE}, #{high - low}", f"bls {in_range}f")
        self(f"asrs {VALUE}, {VALUE}, #31", f"mvns {VALUE}, {VALUE}")
        if high - low < 255:
            self(f"movs {TEMPORARY}, #{high - low}", f"ands {VALUE}, {TEMPORARY}")
        self.place(in_range)
        self.add(VALUE, low)

    def _high_word_of_product(self) -> None:
        """There is no long multiply, so it takes four products of halves."""
        top, bottom, middle = VALUE, _LOW_HALF, TEMPORARY
        self(f"uxth {bottom}, {top}", f"asrs {top}, {top}, #16")
        self(f"mov {middle}, {bottom}", f"muls {middle}, {MULTIPLIER}", f"asrs {middle}, {middle}, #16")
        self(f"muls {bottom}, {_MULTIPLIER_TOP}", f"add {middle}, {bottom}")
        self(f"mov {bottom}, {top}", f"muls {bottom}, {MULTIPLIER}", f"add {middle}, {bottom}")
        self(f"asrs {middle}, {middle}, #16", f"muls {top}, {_MULTIPLIER_TOP}", f"add {top}, {middle}")

    def load_signed(self, target: str, pointer: Pointer, offset: int) -> None:
        self(f"movs {target}, #{pointer.reach(offset, 0, 255, target)}")
        self(f"ldrsb {target}, [{pointer.register}, {target}]")

    def multiply_add(self, total: str, factor: str, other: str, spare: str) -> None:
        if spare != factor:
            self(f"mov {spare}, {factor}")
        self(f"muls {spare}, {other}", f"add {total}, {spare}")

    def store(self, pointer: Pointer, offset: int) -> None:
        self(f"strb {VALUE}, [{pointer.register}, #{pointer.reach(offset, 0, 31, TEMPORARY)}]")
