"""Pools of int8 on a vector unit. C lists the pixels that a window has inside the source, and assembly reduces them."""

from __future__ import annotations

from onnx2c.emit.function import Function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dims import upper
from onnx2c.ir.layers import Pool
from onnx2c.kernels.kernel import ALIGNED_AS_USUAL, Alignment, Kernel
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu

PARAMETERS = ["const int8_t *const *pixels", "int32_t count", "int8_t *out", "int32_t multiplier"]


def kernel(
    name: str, layer: Pool, cpu: Cpu, function: Function, requires: str, alignment: Alignment = ALIGNED_AS_USUAL
) -> Kernel:
    """`function` takes the `PARAMETERS`, and gives one pixel. Rows may have any width, a formula too."""
    taps, rule = layer.rows.taps * layer.columns.taps, layer.requantization
    pixel_cycles = function.cycles + taps * cpu.cycles(alu=4, load=1, store=1, branch=1) + cpu.cycles(alu=16, branch=4)

    def write(unit: Unit) -> str:
        multipliers = rule and unit.constant("multipliers", rule.multipliers)
        return render(
            "reduce/listed.c.j2", layer=layer, unit=unit, multipliers=multipliers, reduce=function.define(unit)
        )

    return Kernel(
        name=name,
        write=write,
        cycles=lambda count: count * upper(layer.result.shape[2]) * pixel_cycles,
        code_bytes=function.code_bytes + 120,
        weight_bytes=rule.multipliers.nbytes if rule else 0,
        scratch_bytes=4 * taps,
        stack_bytes=function.stack_bytes + 96,
        requires=requires,
        alignment=alignment,
    )
