"""The sum of two tensors. Its multipliers are too wide for SMLAD, so each element takes two MLA."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.ir.dims import upper
from onnx2c.ir.layers import Add
from onnx2c.kernels.dsp.assembly import Function, registers_except
from onnx2c.kernels.dsp.block import scheduled
from onnx2c.kernels.dsp.requantize import saturate
from onnx2c.kernels.dsp.wrapper import wrap
from onnx2c.kernels.kernel import Kernel

FIRST, OUT, SECOND, BIAS, COUNTER = "r0", "r1", "r2", "r9", "r10"
MULTIPLIERS = "r8", "r11"
FREE = registers_except(FIRST, OUT, SECOND, *MULTIPLIERS, BIAS, COUNTER)


def kernels(layer: Add) -> Iterator[Kernel]:
    for name, unroll in ("add", 4), ("add small", 1):
        yield wrap(name, layer, {1: _function(layer, unroll)}, code_key=None, in_place=True)


def _function(layer: Add, unroll: int) -> Function:
    size = upper(layer.source.shape[2]) * layer.channels
    code = Function()

    def add_elements(count: int) -> None:
        with scheduled(code, FREE) as block:
            for offset in range(count):
                first, second = block.load(FIRST, offset, "ldrsb"), block.load(SECOND, offset, "ldrsb")
                total = block.compute("mla", second, MULTIPLIERS[1], block.compute("mla", first, MULTIPLIERS[0], BIAS))
                block.store(saturate(block, total, layer.shift), OUT, offset, "strb")
        for pointer in FIRST, SECOND, OUT:
            code.add(pointer, count)

    code(f"ldr {SECOND}, [r0, #4]", f"ldr {FIRST}, [r0, #0]")
    for register, value in zip((*MULTIPLIERS, BIAS), (*layer.multipliers, layer.bias), strict=True):
        code.set(register, int(value))
    code.unrolled(size, 4 * unroll, COUNTER, add_elements)
    code.leave()
    return code
