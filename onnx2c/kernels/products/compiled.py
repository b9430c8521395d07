"""Bands of a product in C, for any CPU."""

from __future__ import annotations

from onnx2c.emit.function import Function, c_function
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa import has_few_registers
from onnx2c.kernels.products.multiplier import Family, Form, Multiplier, parameters
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu


def in_tiles(product: Product[int], cpu: Cpu, form: Form, width: int) -> Function:
    """It multiplies `width` columns at a time."""
    band = form.band
    if product.requantization:
        step = cpu.cycles(load=band + width, alu=band + width + 3, multiply_add=band * width, branch=1)
    else:
        step = cpu.cycles(float_load=band + width, alu=3, float_multiply_add=band * width, branch=1)
        step += 0 if form.right == FLOAT else width * cpu.cycles(float_move=1, float=1)
    tile = product.depth * step + band * width * cpu.cycles(long_multiply=1, alu=5, store=1)
    values = {"product": product, "form": form, "width": width, "R": value_type(form.right)}
    return c_function(
        "multiply",
        parameters(product, form),
        lambda unit: render("products/portable.c.j2", unit=unit, **values),
        code_bytes=200 if width == 1 else 550 if form.varies_in_columns else 400,
        frame_bytes=192,
        cycles=-(-product.columns // width) * tile,
    )


def _portable(product: Product[int], cpu: Cpu, form: Form) -> Multiplier:
    """It packs nothing, so it needs no scratch."""
    width = 2 if has_few_registers(cpu) and form.band > 1 else 4
    return Multiplier(in_tiles(product, cpu, form, min(width, product.columns)))


PORTABLE = Family("portable", "", 2, _portable)
