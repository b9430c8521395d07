"""Bands of a product of floats on a scalar FPU. It reads both factors where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from onnx2c.emit.function import Function
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa import fpu
from onnx2c.kernels.products.assembly import FloatTiles, Lines, each_tile, loops_of, routine
from onnx2c.kernels.products.compiled import in_tiles
from onnx2c.kernels.products.multiplier import Family, Form, Multiplier
from onnx2c.kernels.softmax import fpu as softmax
from onnx2c.kernels.tiling import cut
from onnx2c.target.cpu import Cpu

_BAND = 4


def _multiplier(product: Product[int], cpu: Cpu, form: Form) -> Multiplier:
    """Two rows leave registers for eight columns, if one pointer reaches those."""
    is_wide = form.varies_in_depth and form.band <= 2 and product.right.column_step == 1
    tiles = FloatTiles(
        lambda width: _tiles(product, cpu, form, width),
        8 if is_wide else 4,
        form.right,
        product.right.column_step,
        rest=in_tiles(product, cpu, form, 1) if form.varies_in_columns else None,
    )
    return Multiplier(tiles.function(product, form))


def _tiles(product: Product[int], cpu: Cpu, form: Form, tile: int) -> Function:
    band, size, code = form.band, form.right.itemsize, routine(fpu.Fpu, product, cpu, form)
    reach = fpu.REACH if form.right == FLOAT else code.reach(form.right, is_load=True)
    left = Lines(code, code.arguments[0], band, 4 * product.left.row_step, fpu.REACH, 4 * product.left.column_step)
    right = Lines(code, code.arguments[1], tile, size * product.right.column_step, reach, size * product.right.row_step)
    out = Lines(code, code.arguments[2], 1, 4, fpu.REACH)
    rows, columns, scale = fpu.singles(2, band), fpu.singles(2 + band, tile), f"s{2 + band + tile}"
    sums = [fpu.singles(3 + band + tile * (1 + row), tile) for row in range(band)]
    if product.scale != 1:
        code("vmov", scale, code.constant(fpu.float_bits(product.scale)))

    def load_floats(lines: Lines, registers: Sequence[str]) -> None:
        for line, register in enumerate(registers):
            code("vldr", register, lines[line])

    def load_levels(registers: Sequence[str]) -> None:
        for some in cut(len(registers), 4 if len(right.pointers) == 1 else 2):
            levels = [code.load(form.right, right[line]) for line in some]
            for line, level in zip(some, levels, strict=True):
                zero_point = product.zero_points[1]
                code("vmov", registers[line], code.operate("sub", level, zero_point) if zero_point else level)
        for register in registers:
            code("vcvt.f32.s32", register, register)

    def add_term(width: int, is_first: bool) -> None:
        if form.right == FLOAT:
            load_floats(right, columns[:width])
        else:
            load_levels(columns[:width])
        load_floats(left, rows)
        terms = [(sums[row][column], rows[row], columns[column]) for row in range(band) for column in range(width)]
        if is_first:
            for term in terms:
                code("vmul.f32", *term)
        else:
            code.add_products(terms)

    def finish(width: int) -> None:
        for row in range(band):
            for column, total in enumerate(sums[row][:width]):
                if product.scale != 1:
                    code("vmul.f32", total, total, scale)
                code("vstr", total, out[row * product.out.row_step + column])

    unroll = 1 if form.varies_in_depth else 3 if band > 2 else 7
    tiles, terms = loops_of(form, code.arguments[3], tile, product.columns, product.depth)
    each_tile(code, (left, right, out), tiles, terms, unroll, add_term, finish)
    return code.finish()


def family(cpu: Cpu, *, has_dsp: bool) -> Family:
    plain = Family(fpu.Fpu.name, fpu.Fpu.requires, _BAND, _multiplier)
    if not has_dsp:
        return plain
    softmaxes = partial(softmax.kernels, cpu=cpu)
    return plain._replace(requires=softmax.FpuWithDsp.requires, softmaxes=softmaxes, unnormalized=softmax.unnormalized)
