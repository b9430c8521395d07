"""What a kernel may ask of the C file that is being written."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Protocol

from onnx2c.emit.definitions import CFunction, FunctionKind
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32, Array, DType

# This stands among lines of Arm assembly for a return to the address on top of the stack, which stays there.
RETURN_FROM_SLOT = "ONNX2C_RETURN_FROM_SLOT"


class Unit(Protocol):
    """Equal definitions are stored once, so layers of one shape share code.

    Ask for each name while the body that holds it is being written: that is how the unit learns what a function uses.
    """

    @property
    def has_weights_in_place(self) -> bool:
        """Whether `weights` and `number` give constants of C, with which a static object may be initialised."""

    def constant(self, hint: str, array: Array, align: int = 4) -> str:
        """Store an array in flash, flat, and return its name."""

    def weights(self, hint: str, array: Array, key: Hashable = None, align: int = 4) -> str:
        """Like `constant`, for values that come from training. With a weights file, any bytes may take their place.

        Arrays of one layer that have the same hint and key must be equal.
        """

    def number(self, hint: str, value: float, dtype: DType = INT32, key: Hashable = None) -> int | str:
        """The same for one value: an integer itself, a float's literal, or with a weights file a variable's name."""

    def function(
        self,
        hint: str,
        parameters: Sequence[str],
        write: Callable[[], str],
        *,
        code_bytes: int,
        kind: FunctionKind = FunctionKind.APART,
    ) -> CFunction:
        """Define a `void` function from the body that `write` gives. `code_bytes` leave out its callees."""

    def assembly(
        self,
        hint: str,
        parameters: Sequence[str],
        directives: Sequence[str],
        write: Callable[[], list[str]],
        code_bytes: int,
    ) -> CFunction:
        """Define a function from lines of assembly, whose labels are numeric."""

    def struct(self, hint: str, fields: Sequence[str]) -> str:
        """Define a type from the declarations of its fields, and return its name."""

    def helper(self, name: str) -> str:
        """The name of one of the scalar functions in `codegen/helpers/`, such as `exp_f32` or `high32`."""

    def include(self, header: str) -> None:
        """Include a system header, such as `arm_mve.h`."""

    def size(self, dim: Dim) -> int | str:
        """A dim as a number, or else as a C expression that can stand in the kernel's body."""
