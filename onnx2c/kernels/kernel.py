"""The contract between a kernel and the rest of the compiler.

A kernel is the body of one C function, written for one layer, that computes a band of output rows:

    static void f(const T *const *rows, U *out, int32_t count, void *scratch)

- `count` is 1..`band`, and `out` takes that many whole rows, one after the other.
- `rows[r * taps + t]` points at the whole input row that tap `t` of output row `r` reads. The caller has dealt with the
  batch, and with the stride, dilation and padding of rows: for a Conv a padding row is a row of `padding` values, for
  a Pool it is NULL. An Add has two taps, one for each operand. Rows need not follow each other in memory.
- A row is aligned to 4 bytes if its size is a multiple of 4, and otherwise only as its type asks. `scratch` is aligned
  to 8 and keeps nothing between calls.
- It touches no byte outside those rows, `out` and `scratch`, and `out` overlaps no input row unless it is `in_place`.

So a kernel knows nothing of the height of its layer, and serves every schedule in `onnx2c.planner` alike.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import Array


class Unit(Protocol):
    """The C file that is being written. Equal definitions are stored once, so layers of one shape share code."""

    def constant(self, hint: str, array: Array, align: int = 4) -> str:
        """Store an array in flash, flat, and return its name."""

    def function(self, hint: str, text: str) -> str:
        """Define a C function or type, whose own name stands in `text` as `$name`, and return that name."""

    def assembly(self, hint: str, parameters: str, lines: Sequence[str]) -> str:
        """Define `void name(parameters)` from lines of unified Thumb assembly, and return its name.

        Labels are numeric, or start with `.L$name`.
        """

    def helper(self, name: str) -> str:
        """The name of one of the scalar functions in `codegen/helpers/`, such as `exp_f32` or `high32`."""

    def include(self, header: str) -> None:
        """Include a system header, such as `arm_mve.h`."""

    def size(self, dim: Dim) -> str:
        """A dim as a C expression that can stand in the kernel's body."""


@dataclass(frozen=True, eq=False)
class Kernel:
    """One way to run a layer. The planner chooses by these figures, so keep them close to what is measured."""

    name: str  # for reports, such as "dsp pointwise 4x2"
    write: Callable[[Unit], str]  # packs the weights and returns the function's body; called only if chosen
    cycles: Callable[[int], float]  # of one call, given `count`
    code_bytes: int
    weight_bytes: int  # estimated; the exact figure is taken from what `write` stores
    band: int = 1
    scratch_bytes: int = 0
    stack_bytes: int = 96  # a bound at -O2 and -Os, with all that it calls
    in_place: bool = False  # whether `out` may be the very rows that it reads
    requires: str = ""  # a preprocessor condition; where it is false, the portable kernel is compiled instead
    needs_flash_budget: bool = False  # it buys speed with much flash, so is chosen only within a given `--flash`
    code_key: Hashable = None  # kernels with equal keys other than None share their code, which then counts once
