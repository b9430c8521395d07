"""Bands of a product in C: for any CPU, and for int8 on Helium, whose dot products leave a compiler little to spoil."""

from __future__ import annotations

from onnx2c.emit.function import c_function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa.mve import VECTOR_BYTES, Mve
from onnx2c.kernels.products.multiplier import Family, Multiplier, Packing, parameters
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu, Feature


def _portable(product: Product[int], cpu: Cpu) -> Multiplier:
    """It packs nothing, so it needs no scratch."""
    band, width = PORTABLE.band, 2 if cpu.has(Feature.THUMB) else 4
    if product.requantization:
        step = cpu.cycles(load=band + width, alu=band + width + 3, multiply_add=band * width, branch=1)
    else:
        step = cpu.cycles(float_load=band + width, alu=3, float_multiply_add=band * width, branch=1)
    tile = product.depth * step + band * width * cpu.cycles(long_multiply=1, alu=5, store=1)
    return Multiplier(
        c_function(
            "multiply",
            parameters(product),
            lambda unit: render("products/portable.c.j2", product=product, unit=unit, band=band, width=width),
            code_bytes=400,
            frame_bytes=192,
            cycles=-(-product.columns // width) * tile,
        )
    )


def _helium_int8(product: Product[int], cpu: Cpu) -> Multiplier:
    """The factors keep their zero points. A term for each row and one for each column take those out of the sums."""
    band, left, right, (left_zero, right_zero) = HELIUM_INT8.band, product.left, product.right, product.zero_points
    columns = Packing(product.columns, right.column_step, product.depth, right.row_step, INT8, VECTOR_BYTES)
    rows = Packing(band, left.row_step, product.depth, left.column_step, INT8, VECTOR_BYTES)
    gather, sums = rows.function(cpu) if left.column_step != 1 else None, -(-product.columns // 4) * 4
    vectors = columns.padded // VECTOR_BYTES

    def body(unit: Unit) -> str:
        unit.include("arm_mve.h")
        values = {"band": band, "columns": columns, "gather": gather, "sums": sums}
        return render("products/helium.c.j2", product=product, unit=unit, **values)

    cycles = 60 + product.columns * (band * (3 * vectors + 2) + 4) + band * sums * 5
    return Multiplier(
        c_function(
            "multiply", parameters(product), body, code_bytes=500, frame_bytes=192, cycles=cycles, calls=[(gather, 1)]
        ),
        columns.function(cpu, (-left_zero, left_zero * right_zero * product.depth)),
        columns.size + 4 * sums,
        4 * band * sums + bool(gather) * rows.size,
    )


PORTABLE = Family("portable", "", 2, _portable)
HELIUM_INT8 = Family("helium", Mve.requires, 4, _helium_int8)
