"""Bands of an int8 product on Xtensa's MAC16. Both factors are widened to int16, less their zero points."""

from __future__ import annotations

import numpy as np

from onnx2c.emit.function import Function, c_function
from onnx2c.emit.instruction import Address, Register
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8, INT16, INT32
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa.xtensa.core import ACC
from onnx2c.kernels.isa.xtensa.mac16 import READ_AHEAD_BYTES, Mac16
from onnx2c.kernels.products.multiplier import Family, Form, Multiplier, Packing, parameters
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import MULTIPLIER, Settings
from onnx2c.target.cpu import Cpu


def _multiplier(product: Product[int], cpu: Cpu, form: Form) -> Multiplier:
    left, right, rule, zeros = product.left, product.right, product.requantization, product.zero_points
    assert rule
    rows = Packing(form.band, left.row_step, product.depth, left.column_step, INT16, 4, zeros[0])
    columns = Packing(product.columns, right.column_step, product.depth, right.row_step, INT16, 4, zeros[1])
    if form.varies_in_depth:  # The last quad may overrun the depth, so zeros follow each row.
        rows = rows._replace(counts_length=True, spare=3)
        columns = columns._replace(length=rows.padded, counts_length=True)
    elif form.varies_in_columns:
        columns = columns._replace(counts_lines=True)
    settings = Settings.of_rule(product, rule, {MULTIPLIER: product.parameter(rule.multipliers[0])})
    scaling = Scaling(INT8, -128, 127).under(rule, settings)
    widen, band = rows.function(cpu), _band(product, form, rows.padded // 4, settings, scaling, cpu)

    def body(unit: Unit) -> str:
        words = np.array(settings.words, INT32)
        table = f"{unit.weights('settings', words, product)} + {len(words)}" if words.size else "NULL"
        widening = widen.define(unit).call("left", "work", *(["count"] if form.varies_in_depth else []))
        trips = "(count + 3) / 4" if form.varies_in_depth else "count" if form.varying else product.columns
        return f"{widening};\n{band.define(unit).call('work', 'right', 'out', table, trips)};"

    calls = [(widen, 1), (band, 1)]
    multiply = c_function(
        "band", parameters(product, form), body, code_bytes=48, frame_bytes=32, cycles=16, calls=calls
    )
    return Multiplier(multiply, columns.function(cpu), columns.size + READ_AHEAD_BYTES, rows.size + READ_AHEAD_BYTES)


def _band(product: Product[int], form: Form, quads: int, settings: Settings, scaling: Scaling, cpu: Cpu) -> Function:
    """`trips` are the quads of a sum if the depth varies, and otherwise the columns. Lines lie `quads` apart."""
    pointers = ["const void *left", "const void *right", "int8_t *out", "const void *weights"]
    code = Mac16("multiply", [*pointers, "int32_t trips"], cpu.timing)
    row, first_column, first_out, weights, trips = code.arguments
    code.keep_settings(weights, settings.loaded)
    multiplier, zero, all_trips = code.number(settings[MULTIPLIER]), code.constant(0), code.stored(trips)

    def store_sum(out: Register) -> None:
        code.store(INT8, code.requantize(code.compute("rsr.acclo", ACC), [multiplier], scaling), Address(out))
        code.add(out, 1)

    # A sum fits in the accumulator's low word, so the high one is never cleared.
    with code.repeat(form.band, code.slot()):
        out = code.copy(first_out)
        if form.varies_in_depth:
            column = code.copy(first_column)
            with code.repeat(product.columns, code.slot()):
                streams = code.start_dot_products(row, column)
                code("wsr.acclo", ACC, zero)
                with code.counted(code.load_word(all_trips), quads):
                    code.add_quad(*streams)
                store_sum(out)
                code.add(column, 8 * quads)
        else:
            streams = code.start_dot_products(row, first_column)
            with code.counted(code.load_word(all_trips), product.columns):
                code("wsr.acclo", ACC, zero)
                code.add_dot_product(quads, row, *streams)
                store_sum(out)
        code.add(row, 8 * quads)
        code.add(first_out, product.out.row_step)
    return code.finish()


MAC16 = Family(Mac16.name, Mac16.requires, 2, _multiplier)
