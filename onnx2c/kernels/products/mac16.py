"""Bands of an int8 product on Xtensa's MAC16. Both factors are widened to int16, less their zero points."""

from __future__ import annotations

import numpy as np

from onnx2c.emit.function import Function, c_function
from onnx2c.emit.instruction import Address
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8, INT16, INT32
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa.xtensa.core import ACC
from onnx2c.kernels.isa.xtensa.mac16 import READ_AHEAD_BYTES, Mac16
from onnx2c.kernels.products.multiplier import Family, Multiplier, Packing, parameters
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import MULTIPLIER, Settings
from onnx2c.target.cpu import Cpu


def _multiplier(product: Product[int], cpu: Cpu) -> Multiplier:
    left, right, rule, zeros = product.left, product.right, product.requantization, product.zero_points
    assert rule
    rows = Packing(MAC16.band, left.row_step, product.depth, left.column_step, INT16, 4, zeros[0])
    columns = Packing(product.columns, right.column_step, product.depth, right.row_step, INT16, 4, zeros[1])
    settings = Settings.of_rule(product, rule, {MULTIPLIER: product.parameter(rule.multipliers[0])})
    scaling = Scaling(INT8, -128, 127).under(rule, settings)
    widen, band = rows.function(cpu), _band(product, rows.padded // 4, settings, scaling, cpu)

    def body(unit: Unit) -> str:
        words = np.array(settings.words, INT32)
        table = f"{unit.weights('settings', words, product)} + {len(words)}" if words.size else "NULL"
        return f"{widen.define(unit).call('left', 'work')};\n{band.define(unit)}(work, right, out, {table});"

    calls = [(widen, 1), (band, 1)]
    multiply = c_function("band", parameters(product), body, code_bytes=32, frame_bytes=24, cycles=16, calls=calls)
    return Multiplier(multiply, columns.function(cpu), columns.size + READ_AHEAD_BYTES, rows.size)


def _band(product: Product[int], quads: int, settings: Settings, scaling: Scaling, cpu: Cpu) -> Function:
    code = Mac16(
        "multiply", ["const void *left", "const void *right", "int8_t *out", "const void *weights"], cpu.timing
    )
    row, columns, out, weights = code.arguments
    code.keep_settings(weights, settings.loaded)
    multiplier, zero = code.number(settings[MULTIPLIER]), code.constant(0)
    with code.repeat(MAC16.band):
        pointers = code.start_dot_products(row, columns)
        with code.repeat(product.columns):
            code("wsr.acclo", ACC, zero)  # The sum fits in the low word, so the high one does not matter.
            code.add_dot_product(quads, row, *pointers)
            code.store(INT8, code.requantize(code.compute("rsr.acclo", ACC), [multiplier], scaling), Address(out))
            code.add(out, 1)
        code.add(row, 8 * quads)
        code.add(out, product.out.row_step - product.columns)
    return code.finish()


MAC16 = Family(Mac16.name, Mac16.requires, 2, _multiplier)
