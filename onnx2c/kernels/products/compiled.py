"""Bands of a product in C, for any CPU."""

from __future__ import annotations

from onnx2c.emit.function import c_function
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa import has_few_registers
from onnx2c.kernels.products.multiplier import Family, Multiplier, parameters
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu


def _portable(product: Product[int], cpu: Cpu) -> Multiplier:
    """It packs nothing, so it needs no scratch."""
    band, width = PORTABLE.band, 2 if has_few_registers(cpu) else 4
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


PORTABLE = Family("portable", "", 2, _portable)
