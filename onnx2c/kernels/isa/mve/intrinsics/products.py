"""Bands of a product of int8."""

from __future__ import annotations

from onnx2c.emit.function import c_function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa.mve.code import VECTOR_BYTES, Mve
from onnx2c.kernels.isa.mve.intrinsics import INTEGERS, softmax
from onnx2c.kernels.products.multiplier import Family, Form, Multiplier, Packing, parameters
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu


def _multiplier(product: Product[int], cpu: Cpu, form: Form) -> Multiplier:
    """The factors keep their zero points. A term for each row and one for each column take those out of the sums.

    Where the depth varies, a column's term varies too, so it is summed along with the products.
    """
    band, left, right, (left_zero, right_zero) = form.band, product.left, product.right, product.zero_points
    columns = Packing(product.columns, right.column_step, product.depth, right.row_step, INT8, VECTOR_BYTES)
    columns = columns._replace(counts_lines=form.varies_in_columns, counts_length=form.varies_in_depth)
    rows = Packing(band, left.row_step, product.depth, left.column_step, INT8, VECTOR_BYTES)
    gather, sums = rows.function(cpu) if left.column_step != 1 else None, -(-product.columns // 4) * 4
    vectors = columns.padded // VECTOR_BYTES

    def body(unit: Unit) -> str:
        INTEGERS.include(unit)
        values = {"band": band, "form": form, "columns": columns, "gather": gather, "sums": sums}
        return render("isa/mve/intrinsics/product.c.j2", product=product, unit=unit, **values)

    cycles = 60 + product.columns * (band * (3 * vectors + 2) + 4) + band * sums * 5
    cycles += 2 * product.columns * vectors if form.varies_in_depth else 0
    multiply = c_function(
        "multiply", parameters(product, form), body, code_bytes=500, frame_bytes=192, cycles=cycles, calls=[(gather, 1)]
    )
    terms = None if form.varies_in_depth else (-left_zero, left_zero * right_zero * product.depth)
    work_bytes = 4 * band * sums + (rows.size if gather else 0)
    return Multiplier(multiply, columns.function(cpu, terms), columns.size + 4 * sums, work_bytes)


FAMILY = Family(Mve.name, Mve.requires, 4, _multiplier, softmaxes=softmax.kernels)
