"""Bands of a product of int8 with the DSP extension. Both factors are widened to int16, less their zero points."""

from __future__ import annotations

import numpy as np

from onnx2c.emit.function import Function, c_function
from onnx2c.emit.instruction import Address, Value
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8, INT16, INT32
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.products.assembly import Lines, column_runs, each_tile, loops_of
from onnx2c.kernels.products.multiplier import Family, Form, Multiplier, Packing, parameters
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import MULTIPLIER, Settings
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu

_COUNTED_PAIRS = 4  # of terms, in each trip of a loop over a varying depth
_MOST_APART = 1024  # bytes between lines that one pointer reaches. A pointer for each takes the registers of a column.
_TRIPS_BYTES = 4  # The trips of a varying loop lie before the left factor, since the settings may need a register.


def _multiplier(product: Product[int], cpu: Cpu, form: Form) -> Multiplier:
    assert product.requantization
    left, right, (left_zero, right_zero) = product.left, product.right, product.zero_points
    rows = Packing(form.band, left.row_step, product.depth, left.column_step, INT16, 2, left_zero)
    if form.varies_in_depth:  # The last trip may overrun the depth, so zeros follow each row.
        rows = rows._replace(counts_length=True, spare=2 * _COUNTED_PAIRS)
    tile = 3 if 2 * rows.padded <= _MOST_APART else 2
    columns = Packing(product.columns, right.column_step, product.depth, right.row_step, INT16, 2, right_zero)
    if form.varies_in_depth:
        columns = columns._replace(length=rows.padded, counts_length=True)
    elif form.varies_in_columns:
        columns = columns._replace(lines=-(-product.columns // tile) * tile, counts_lines=True)

    settings = Settings.of_rule(
        product, product.requantization, {MULTIPLIER: product.parameter(product.requantization.multipliers[0])}
    )
    runs = column_runs(tile, product.columns) if form.varies_in_depth else [(0, tile, tile)]
    routines = [(_tiles(product, cpu, form, settings, rows, width), first, end, width) for first, end, width in runs]
    widen = rows.function(cpu)

    def body(unit: Unit) -> str:
        words = np.array(settings.words, INT32)
        more = [f"{unit.weights('settings', words, product)} + {len(words)}"] if words.size else []
        values = {"widen": widen, "routines": routines, "tile": tile, "pairs": _COUNTED_PAIRS, "apart": rows.padded}
        return render("products/dsp.c.j2", unit=unit, form=form, more=more, **values)

    multiply = c_function(
        "band",
        parameters(product, form),
        body,
        code_bytes=96 if form.varying else 32,
        frame_bytes=48 if form.varying else 24,
        cycles=16,
        calls=[(widen, 1), *((each, (end - first) // width) for each, first, end, width in routines)],
    )
    return Multiplier(multiply, columns.function(cpu), columns.size, rows.size + (_TRIPS_BYTES if form.varying else 0))


def _tiles(product: Product[int], cpu: Cpu, form: Form, settings: Settings, rows: Packing, tile: int) -> Function:
    assert product.requantization
    pointers, band = ["const void *left", "const void *right", "int8_t *out"], form.band
    code = Dsp("multiply", [*pointers, "const void *weights"] if settings.loaded else pointers, cpu.timing)
    scaling, multiplier = Scaling(INT8, -128, 127).under(product.requantization, settings), settings[MULTIPLIER]
    code.keep_settings(code.arguments[-1], settings.loaded)
    code.keep_on_stack(multiplier)
    code.keep_on_stack(scaling.rounding)
    trips = code.load_word(Address(code.arguments[0], -_TRIPS_BYTES)) if form.varying else code.arguments[0]
    reach, apart = code.reach(INT32, is_load=True), 2 * rows.padded
    left, right = (Lines(code, code.arguments[n], count, apart, reach, 4) for n, count in enumerate((band, tile)))
    out = Lines(code, code.arguments[2], 1, 1, reach)
    sums: dict[tuple[int, int], Value] = {}

    def add_term(width: int, is_first: bool) -> None:
        pairs = [code.load_word(left[row]) for row in range(band)]
        for column in range(width):
            other = code.load_word(right[column])
            for row, pair in enumerate(pairs):
                if is_first:
                    sums[row, column] = code.compute("smuad", pair, other)
                else:
                    code("smlad", sums[row, column], pair, other, sums[row, column])

    def finish(width: int) -> None:
        for row in range(band):
            for column in range(width):
                level = code.requantize(sums[row, column], [code.shared_constant(multiplier)], scaling)
                code.store(INT8, level, out[row * product.out.row_step + column])

    unroll = _COUNTED_PAIRS if form.varies_in_depth else 8
    columns, terms = loops_of(form, trips, tile, product.columns, -(-product.depth // 2), unroll)
    each_tile(code, (left, right, out), columns, terms, unroll, add_term, finish)
    return code.finish()


DSP = Family(Dsp.name, Dsp.requires, 2, _multiplier)
