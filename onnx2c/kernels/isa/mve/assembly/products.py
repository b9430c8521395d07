"""Bands of a product of floats."""

from __future__ import annotations

from functools import partial

from onnx2c.emit.instruction import Value
from onnx2c.ir.dtypes import FLOAT, INT32
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa import fpu
from onnx2c.kernels.isa.mve.code import FLOAT_LANES, FLOAT_REQUIRES, Mve
from onnx2c.kernels.isa.mve.code import reach as vector_reach
from onnx2c.kernels.isa.mve.intrinsics import softmax
from onnx2c.kernels.products.assembly import Lines, each_tile, routine
from onnx2c.kernels.products.multiplier import Family, Multiplier, Packing
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu


def _multiplier(product: Product[int], cpu: Cpu, varies: bool = False) -> Multiplier:
    """A tile is one vector wide. The right factor is packed unless its rows are whole vectors already."""
    band, lanes, (code, depth) = FAMILY.band, FLOAT_LANES, routine(Mve, product, cpu, varies)
    packing = Packing(product.depth, product.right.row_step, product.columns, product.right.column_step, FLOAT, lanes)
    is_packed = packing.step != 1 or packing.padded != packing.length
    reach = code.reach(INT32, is_load=True)
    left = Lines(code, code.arguments[0], band, 4 * product.left.row_step, reach, 4 * product.left.column_step)
    right = Lines(
        code, code.arguments[1], 1, 4, vector_reach(4), 4 * (packing.padded if is_packed else packing.line_step)
    )
    out = Lines(code, code.arguments[2], 1, 4, vector_reach(4))
    sums: dict[int, Value] = {}

    def add_term(_: int, is_first: bool) -> None:
        vector = code.load_vector(right[0], 4, 32)
        for row in range(band):
            if is_first:
                sums[row] = code.vector("vmul.f32", vector, code.load_word(left[row]))
            else:
                code("vfma.f32", sums[row], vector, code.load_word(left[row]))

    def finish(width: int) -> None:
        if width < lanes:
            code.keep_lanes(width, 32)
        for row, total in sums.items():
            if product.scale != 1:
                total = code.vector("vmul.f32", total, code.shared_constant(fpu.float_bits(product.scale)))
            code.store_vector(total, out[row * product.out.row_step], 4, 32, masked=width < lanes)

    each_tile(code, (left, right, out), groups_of(lanes, product.columns), depth, 8, add_term, finish)
    return Multiplier(code.finish(), packing.function(cpu), packing.size) if is_packed else Multiplier(code.finish())


FAMILY = Family(
    Mve.name,
    FLOAT_REQUIRES,
    4,
    _multiplier,
    partial(_multiplier, varies=True),
    reads_columns_together=True,
    softmaxes=softmax.kernels,
)
