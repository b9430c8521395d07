"""What each instruction set supplies for a product, and the packing of factors that they share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from onnx2c.emit.function import Function, c_function
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dtypes import FLOAT, INT8, DType
from onnx2c.ir.layers import Softmax
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu


class Multiplier(NamedTuple):
    """`multiply(left, right, out, work)` gives a band of rows. It may read what `pack(right, packed)` wrote."""

    multiply: Function
    pack: Function | None = None
    packed_bytes: int = 0
    work_bytes: int = 0


class Family(NamedTuple):
    name: str
    requires: str
    band: int  # from 2, so that the portable kernel fits its scratch, to FEWEST_LINES
    multiplier: Callable[[Product[int], Cpu], Multiplier]
    varying_multiplier: Callable[[Product[int], Cpu], Multiplier] | None = None  # takes the depth in place of `work`
    reads_columns_together: bool = False  # whether the right factor must be packed unless its columns are neighbours
    softmaxes: Callable[[Softmax], Iterable[Kernel]] = lambda _: ()  # its own, for attention


class Packing(NamedTuple):
    """A copy of `lines` lines, each less `zero_point` and filled up with zeros to whole multiples."""

    lines: int
    line_step: int
    length: int
    step: int
    dtype: DType
    multiple: int
    zero_point: int | None = None

    @property
    def padded(self) -> int:
        return -(-self.length // self.multiple) * self.multiple

    @property
    def size(self) -> int:
        return self.lines * self.padded * self.dtype.itemsize

    def function(self, cpu: Cpu, sums: tuple[int, int] | None = None) -> Function:
        """With `sums`, an int32 for each line follows them all: its sum times the first, plus the second."""
        source = value_type(FLOAT if self.dtype == FLOAT else INT8)
        values = {"packing": self, "P": value_type(self.dtype), "sums": sums, "key": object()}
        each = cpu.cycles(load=1, store=1, alu=1.5, branch=0.25)
        return c_function(
            "pack",
            [f"const {source} *from", "void *packed"],
            lambda unit: render("products/pack.c.j2", unit=unit, **values),
            code_bytes=120,
            frame_bytes=48,
            cycles=self.lines * (self.padded * each + 8),
        )


def parameters(product: Product[int]) -> list[str]:
    element = value_type(INT8 if product.requantization else FLOAT)
    return [f"const {element} *left", "const void *right", f"{element} *out", "void *work"]
