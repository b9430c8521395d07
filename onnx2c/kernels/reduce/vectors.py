"""The C around a vector unit's pools and sums of channels. Rows may have any width, a formula too."""

from __future__ import annotations

from onnx2c.emit.function import Function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dims import upper
from onnx2c.ir.layers import ChannelSum, Pool
from onnx2c.kernels.bands import sized_kernel
from onnx2c.kernels.kernel import ALIGNED_AS_USUAL, Alignment, Kernel
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu

SUM_PARAMETERS = ["const void *row", "int32_t *sums", "int32_t pixels"]
POOL_PARAMETERS = ["const int8_t *const *pixels", "int32_t count", "int8_t *out", "int32_t multiplier"]


def pool(
    name: str, layer: Pool, cpu: Cpu, function: Function, requires: str, alignment: Alignment = ALIGNED_AS_USUAL
) -> Kernel:
    """C lists the pixels that a window has inside the source, and `function` reduces them to one."""
    taps, rule = layer.rows.taps * layer.columns.taps, layer.requantization
    pixel_cycles = function.cycles + taps * cpu.cycles(alu=4, load=1, store=1, branch=1) + cpu.cycles(alu=16, branch=4)

    def write(unit: Unit) -> str:
        multipliers = rule and unit.constant("multipliers", rule.multipliers)
        return render(
            "reduce/vector_pool.c.j2", layer=layer, unit=unit, multipliers=multipliers, reduce=function.define(unit)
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


def channel_sum(name: str, layer: ChannelSum, cpu: Cpu, function: Function, requires: str) -> Kernel:
    """`function` adds one row, of at least one pixel."""

    def write(unit: Unit) -> str:
        call = f"{function.define(unit)}(rows[0], out, pixels);"
        return f"const int32_t pixels = {unit.size(layer.source.shape[2])};\nif (pixels > 0) {call}"

    return sized_kernel(name, write, function, cpu, requires=requires)
