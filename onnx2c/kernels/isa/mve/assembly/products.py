"""Bands of a product of floats."""

from __future__ import annotations

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Value
from onnx2c.ir.dtypes import FLOAT, INT32
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa import fpu
from onnx2c.kernels.isa.mve.code import FLOAT_LANES, FLOAT_REQUIRES, Mve
from onnx2c.kernels.isa.mve.code import reach as vector_reach
from onnx2c.kernels.isa.mve.intrinsics import softmax
from onnx2c.kernels.products.assembly import FloatTiles, Lines, each_tile, loops_of, routine
from onnx2c.kernels.products.multiplier import Family, Form, Multiplier, Packing
from onnx2c.target.cpu import Cpu


def _multiplier(product: Product[int], cpu: Cpu, form: Form) -> Multiplier:
    """A tile is one vector wide. The right factor is packed unless its rows are whole vectors of floats already."""
    packing = Packing(
        product.depth,
        product.right.row_step,
        product.columns,
        product.right.column_step,
        FLOAT,
        FLOAT_LANES,
        zero_point=product.zero_points[1] or None,
        source=form.right,
        counts_lines=form.varies_in_depth,
        counts_length=form.varies_in_columns,
    )
    has_whole_vectors = packing.step == 1 and packing.padded == packing.length and not form.varies_in_columns
    is_packed = not has_whole_vectors or form.right != FLOAT
    row_step = packing.padded if is_packed else packing.line_step
    tiles = FloatTiles(lambda width: _tiles(product, cpu, form, row_step, width), FLOAT_LANES, FLOAT, 1)
    multiply = tiles.function(product, form)
    return Multiplier(multiply, packing.function(cpu), packing.size) if is_packed else Multiplier(multiply)


def _tiles(product: Product[int], cpu: Cpu, form: Form, row_step: int, tile: int) -> Function:
    band, code = form.band, routine(Mve, product, cpu, form)
    reach = code.reach(INT32, is_load=True)
    left = Lines(code, code.arguments[0], band, 4 * product.left.row_step, reach, 4 * product.left.column_step)
    right = Lines(code, code.arguments[1], 1, 4, vector_reach(4), 4 * row_step)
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
        if width < FLOAT_LANES:
            code.keep_lanes(width, 32)
        for row, total in sums.items():
            if product.scale != 1:
                total = code.vector("vmul.f32", total, code.shared_constant(fpu.float_bits(product.scale)))
            code.store_vector(total, out[row * product.out.row_step], 4, 32, masked=width < FLOAT_LANES)

    columns, terms = loops_of(form, code.arguments[3], tile, product.columns, product.depth)
    each_tile(code, (left, right, out), columns, terms, 1 if form.varies_in_depth else 8, add_term, finish)
    return code.finish()


FAMILY = Family(Mve.name, FLOAT_REQUIRES, 4, _multiplier, softmax.kernels)
