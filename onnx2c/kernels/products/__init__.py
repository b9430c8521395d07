"""Kernels for MatMul and Attention. For each matrix of a batch they pack the right factors, then run bands of rows."""

from __future__ import annotations

import dataclasses
import math

from onnx2c.emit.function import Function, c_function
from onnx2c.emit.unit import Unit
from onnx2c.ir.c_types import value_type
from onnx2c.ir.layers import Attention, MatMul
from onnx2c.ir.layers.products import Matrices
from onnx2c.kernels import softmax
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.products import compiled, counted
from onnx2c.kernels.products.multiplier import Family, Form, starts_of
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu

_FRAME_BYTES = 128


def portable(layer: MatMul | Attention, cpu: Cpu) -> Kernel:
    return kernel(layer, cpu, compiled.PORTABLE)


def kernel(layer: MatMul | Attention, cpu: Cpu, family: Family) -> Kernel:
    if isinstance(layer, Attention) and not layer.is_tiled:
        return counted.kernel(layer, cpu, family)
    band, weigh, score_bytes, weight_bytes = family.band, None, 0, 0
    if isinstance(layer, Attention):
        scores, mix = layer.scores.sized(), layer.mix.sized()
        held = Matrices(0, (), scores.columns, 1)
        products = [dataclasses.replace(scores, out=held), dataclasses.replace(mix, left=held)]
        weigh, weight_bytes = _weigh(layer, cpu, family)
        score_bytes = band * scores.columns * layer.source.dtype.itemsize
    else:
        products = [layer.product.sized()]
        band = min(band, products[0].rows)
    multipliers = [family.multiplier(product, cpu, Form(band, layer.source.dtype)) for product in products]
    sizes = [score_bytes, *(each.packed_bytes for each in multipliers), max(each.work_bytes for each in multipliers)]
    starts = starts_of(sizes, family.alignment.scratch)
    packs = [each.pack for each in multipliers if each.pack]
    steps = [*(each.multiply for each in multipliers), *filter(None, [weigh])]
    band_cycles = sum(step.cycles + cpu.cycles(alu=8, load=2, branch=2) for step in steps)
    cycles = sum(pack.cycles for pack in packs) + -(-products[0].rows // band) * band_cycles

    def write(unit: Unit) -> str:
        values = {"products": products, "multipliers": multipliers, "weigh": weigh, "starts": starts, "band": band}
        return render("products/bands.c.j2", layer=layer, unit=unit, T=value_type(layer.source.dtype), **values)

    return Kernel(
        f"{family.name} {'attention' if weigh else 'matmul'}",
        write,
        lambda _: math.prod(products[0].batch) * cycles,
        code_bytes=200 + sum(function.code_bytes for function in packs + steps),
        weight_bytes=weight_bytes,
        scratch_bytes=starts[-1],
        stack_bytes=_FRAME_BYTES + max(function.stack_bytes for function in packs + steps),
        alignment=family.alignment,
        requires=family.requires,
    )


def _weigh(layer: Attention, cpu: Cpu, family: Family) -> tuple[Function, int]:
    """A function that turns a band of scores into weights where they lie, and the bytes of its tables."""
    weighting, band, element = layer.weighting, family.band, value_type(layer.source.dtype)
    rowwise = softmax.fastest(weighting.softmax, cpu, family.softmaxes(weighting.softmax))
    has_table = weighting.table is not None
    each_score = has_table * cpu.cycles(load=2, store=1, alu=1)
    each_score += bool(weighting.mask) * cpu.cycles(float_load=2, float=1, float_store=1, alu=1)

    def body(unit: Unit) -> str:
        values = {"T": element, "band": band, "columns": weighting.softmax.channels, "softmax": rowwise.write(unit)}
        return render("products/weigh.c.j2", weighting=weighting, unit=unit, **values)

    function = c_function(
        "weigh",
        [f"{element} *out", "const float *mask"] if weighting.mask else [f"{element} *out"],
        body,
        code_bytes=rowwise.code_bytes + 100,
        frame_bytes=rowwise.stack_bytes + 4 * band,
        cycles=rowwise.cycles(band) + band * weighting.softmax.channels * each_score,
    )
    return function, rowwise.weight_bytes + 256 * has_table
