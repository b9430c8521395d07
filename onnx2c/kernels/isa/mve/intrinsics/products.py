"""Bands of a product of int8."""

from __future__ import annotations

from onnx2c.emit.function import c_function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa.mve.code import VECTOR_BYTES, Mve
from onnx2c.kernels.isa.mve.intrinsics import INTEGERS, softmax
from onnx2c.kernels.products.multiplier import Family, Multiplier, Packing, parameters
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu


def _multiplier(product: Product[int], cpu: Cpu) -> Multiplier:
    """The factors keep their zero points. A term for each row and one for each column take those out of the sums."""
    band, left, right, (left_zero, right_zero) = FAMILY.band, product.left, product.right, product.zero_points
    columns = Packing(product.columns, right.column_step, product.depth, right.row_step, INT8, VECTOR_BYTES)
    rows = Packing(band, left.row_step, product.depth, left.column_step, INT8, VECTOR_BYTES)
    gather, sums = rows.function(cpu) if left.column_step != 1 else None, -(-product.columns // 4) * 4
    vectors = columns.padded // VECTOR_BYTES

    def body(unit: Unit) -> str:
        INTEGERS.include(unit)
        values = {"band": band, "columns": columns, "gather": gather, "sums": sums}
        return render("isa/mve/intrinsics/product.c.j2", product=product, unit=unit, **values)

    cycles = 60 + product.columns * (band * (3 * vectors + 2) + 4) + band * sums * 5
    return Multiplier(
        c_function(
            "multiply", parameters(product), body, code_bytes=500, frame_bytes=192, cycles=cycles, calls=[(gather, 1)]
        ),
        columns.function(cpu, (-left_zero, left_zero * right_zero * product.depth)),
        columns.size + 4 * sums,
        4 * band * sums + bool(gather) * rows.size,
    )


FAMILY = Family(Mve.name, Mve.requires, 4, _multiplier, softmaxes=softmax.kernels)
