"""Tiles on the FPU of an ESP32 or ESP32-S3. Loads move their pointers and loops are free, so nothing is unrolled."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.emit.instruction import Address, Register
from onnx2c.kernels.gemm.floats.assembly import Assembler, Sums
from onnx2c.kernels.gemm.floats.tile import FloatTile
from onnx2c.kernels.isa.xtensa.fpu import FLOATS, XtensaFpu

_MOST_PIXELS = 4
_WEIGHTS_IN_FLIGHT = 2  # One is loaded while the other is in use.


class XtensaTiles(Assembler[XtensaFpu]):
    isa, name, requires = XtensaFpu, XtensaFpu.name, XtensaFpu.requires

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        inputs = min(pixels, 2) if is_depthwise else pixels
        widest = (len(FLOATS.registers) - _WEIGHTS_IN_FLIGHT - inputs) // pixels
        return range(widest, widest // 2, -1) if pixels <= _MOST_PIXELS else ()

    def step_effort(self, tile: FloatTile, block: int) -> float:
        loads = block * (4 if tile.epilogue.is_scaled else 1) + tile.pixels * (block if tile.is_depthwise else 1)
        # A sum cannot take another product until the last is in it.
        return max(loads + tile.pixels * block, self.timing.costs["float_multiply_add"].latency)

    def start(self, code: XtensaFpu, tile: FloatTile, block: int, weights: Register) -> Sums:
        first = [code.float_constant(0) if tile.epilogue.is_scaled else code.take_float(weights) for _ in range(block)]
        return [first, *([code.compute("mov.s", each, bank=FLOATS) for each in first] for _ in range(1, tile.pixels))]

    def accumulate(
        self, code: XtensaFpu, tile: FloatTile, block: int, sums: Sums, inputs: Sequence[Register], weights: Register
    ) -> None:
        with code.repeat(tile.depth):
            shared = [] if tile.is_depthwise else [code.take_float(pointer) for pointer in inputs]
            for channel in range(block):
                weight = code.take_float(weights, tile.epilogue.weights)
                for pixel, totals in enumerate(sums):
                    code("madd.s", totals[channel], shared[pixel] if shared else code.take_float(inputs[pixel]), weight)

    def finish(self, code: XtensaFpu, tile: FloatTile, block: int, sums: Sums, weights: Register) -> None:
        for mnemonic in ("mul.s", "add.s") if tile.epilogue.is_scaled else ():
            for channel in range(block):
                operand = code.take_float(weights)
                for totals in sums:
                    code(mnemonic, totals[channel], totals[channel], operand)
        for value, is_low in tile.epilogue.bounds:
            bound = code.float_constant(value)
            for total in (total for totals in sums for total in totals):
                code.clamp(total, bound, is_low)

    def store(self, code: XtensaFpu, block: int, totals: Sequence[Register], out: Register) -> None:
        for channel, total in enumerate(totals):
            code("ssi", total, Address(out, 4 * channel))
