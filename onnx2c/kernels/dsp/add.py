"""The sum of two tensors: an element of each makes one operand of SMLAD, and their multipliers the other."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.ir.dims import upper
from onnx2c.ir.layers import Add
from onnx2c.kernels.dsp.assembly import Function, registers_except
from onnx2c.kernels.dsp.block import Block, Value, scheduled
from onnx2c.kernels.dsp.requantize import saturate
from onnx2c.kernels.dsp.wrapper import wrap
from onnx2c.kernels.kernel import Kernel

FIRST, OUT, SECOND, MULTIPLIERS, BIAS, COUNTER = "r0", "r1", "r2", "r8", "r9", "r10"
FREE = registers_except(FIRST, OUT, SECOND, MULTIPLIERS, BIAS, COUNTER)


def kernels(layer: Add) -> Iterator[Kernel]:
    for name, unroll in ("add", 4), ("add small", 1):
        yield wrap(name, layer, {1: _function(layer, unroll)}, code_key=None, in_place=True)


def _function(layer: Add, unroll: int) -> Function:
    size = upper(layer.source.shape[2]) * layer.channels
    code = Function()

    def finish(block: Block, pair: Value, offset: int) -> None:
        block.store(saturate(block, block.compute("smlad", pair, MULTIPLIERS, BIAS), layer.shift), OUT, offset, "strb")

    def add_words(count: int) -> None:
        with scheduled(code, FREE) as block:
            for offset in range(0, 4 * count, 4):
                first, second = block.load(FIRST, offset), block.load(SECOND, offset)
                halves = block.pack(first, second), block.compute("pkhtb", second, first, suffix="asr #16")
                for byte in range(4):
                    finish(block, block.widen(halves[byte // 2], byte % 2), offset + byte)
        for pointer in FIRST, SECOND, OUT:
            code.add(pointer, 4 * count)

    code.emit(f"ldr {SECOND}, [r0, #4]", f"ldr {FIRST}, [r0, #0]")
    code.move(MULTIPLIERS, int(layer.multipliers[0]) % 2**16 + (int(layer.multipliers[1]) << 16))
    code.move(BIAS, int(layer.bias))
    code.unrolled(size // 4, unroll, COUNTER, add_words)
    with scheduled(code, FREE) as block:
        for offset in range(size % 4):
            finish(block, block.pack(block.load(FIRST, offset, "ldrsb"), block.load(SECOND, offset, "ldrsb")), offset)
    code.leave()
    return code
