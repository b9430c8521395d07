"""Tiles on a scalar FPU. Its registers hold two products, a block of weights, the inputs, and then the sums."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx2c.emit.instruction import Address, Register
from onnx2c.ir.dtypes import FLOAT16
from onnx2c.kernels.gemm.floats.assembly import MOST_PIXELS, Assembler, Sums
from onnx2c.kernels.gemm.floats.tile import Epilogue, FloatTile
from onnx2c.kernels.isa.fpu import PRODUCTS, SINGLES, Fpu, fuses, singles
from onnx2c.kernels.tiling import cut

_LOOP_BYTES = 720  # with the code around it, a loop then stays in a flash cache of 1 KB
_MOST_STEPS = 8
_LONE_INPUTS = 4  # a tile of one pixel uses each weight once, so it needs no PRODUCTS, and loads its inputs together


def start_sums(code: Fpu, epilogue: Epilogue, sums: Sequence[Sequence[str]], weights: Register) -> None:
    """`sums` is [pixel][channel]."""
    if epilogue.is_scaled:
        zero = code.constant(0)
        for total in (total for totals in sums for total in totals):
            code("vmov", total, zero)
        return
    code.take_floats(weights, sums[0])
    for to, bias in (pair for totals in sums[1:] for pair in zip(totals, sums[0], strict=True)):
        code("vmov.f32", to, bias)


def finish_sums(
    code: Fpu, epilogue: Epilogue, sums: Sequence[Sequence[str]], weights: Register, free: Sequence[str]
) -> None:
    """`free` is a register for each channel."""
    for mnemonic in ("vmul.f32", "vadd.f32") if epilogue.is_scaled else ():
        code.take_floats(weights, free)
        for total, by in (pair for totals in sums for pair in zip(totals, free, strict=True)):
            code(mnemonic, total, total, by)
    for bound, is_low in epilogue.bounds:
        code.clamp([total for totals in sums for total in totals], bound, is_low, free[0])


class FpuTiles(Assembler[Fpu]):
    isa, name, requires = Fpu, Fpu.name, Fpu.requires

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        free = SINGLES - len(PRODUCTS)
        widest = free // (pixels + 2) if is_depthwise else (free - pixels) // (pixels + 1)
        return range(widest, widest // 2, -1) if pixels <= MOST_PIXELS else ()

    def step_effort(self, tile: FloatTile, block: int) -> float:
        loads = block * _loading(tile, block) + tile.pixels * (1 + block * tile.is_depthwise) + 2
        steps = self._steps(tile, block)
        return loads + tile.pixels * block * (2 - fuses(self.timing)) + (steps < tile.depth) * (tile.pixels + 4) / steps

    def start(self, code: Fpu, tile: FloatTile, block: int, weights: Register) -> Sums:
        start_sums(code, tile.epilogue, sums := _registers(tile, block)[2], weights)
        return sums

    def accumulate(
        self, code: Fpu, tile: FloatTile, block: int, sums: Sums, inputs: Sequence[Register], weights: Register
    ) -> None:
        factors, values, totals = _registers(tile, block)
        if tile.is_depthwise:
            code.take_floats(weights, factors, tile.epilogue.weights)
            for pointer, own in zip(inputs, totals, strict=True):
                code("vldmia", Address(pointer), [*values])
                code.add_products(list(zip(own, values, factors, strict=True)))
            return

        def lone_pixel(steps: int) -> None:
            for some in cut(steps, _LONE_INPUTS):
                code.take_floats(inputs[0], values[: len(some)])
                for value in values[: len(some)]:
                    code.take_floats(weights, factors, tile.epilogue.weights)
                    code.add_products(
                        [(total, value, w) for total, w in zip(totals[0], factors, strict=True)], may_overwrite=True
                    )

        def several_pixels(steps: int) -> None:
            for step in range(steps):
                code.take_floats(weights, factors, tile.epilogue.weights)
                for value, pointer in zip(values, inputs, strict=True):
                    code("vldr", value, Address(pointer, 4 * step))
                pixels = zip(totals, values, strict=True)
                code.add_products([(t, value, w) for own, value in pixels for t, w in zip(own, factors, strict=True)])
            for pointer in inputs if is_loop and steps == unroll else ():
                code.add(pointer, 4 * steps)

        unroll = self._steps(tile, block)
        is_loop = tile.depth >= 2 * unroll
        code.unrolled(tile.depth, unroll if is_loop else tile.depth, lone_pixel if tile.pixels == 1 else several_pixels)

    def finish(self, code: Fpu, tile: FloatTile, block: int, sums: Sums, weights: Register) -> None:
        factors, _, totals = _registers(tile, block)
        finish_sums(code, tile.epilogue, totals, weights, factors)

    def store(self, code: Fpu, block: int, totals: Sequence[Register], out: Register) -> None:
        code("vstmia", Address(out), [*totals])

    def _steps(self, tile: FloatTile, block: int) -> int:
        """How far the loop over a run is unrolled. A divisor of the depth needs no code for a remainder."""
        if tile.is_rolled:
            return 1
        arithmetic = tile.pixels * (1 + block * (2 - fuses(self.timing)))
        step_bytes = 4 * (arithmetic + (block * math.ceil(_loading(tile, block) - 1) or 1))
        most = max(1, min(_LOOP_BYTES // step_bytes, _MOST_STEPS if block == tile.blocks[0][0] else 2))
        return min(range(most, most // 2, -1), key=lambda steps: tile.depth % steps)


def _loading(tile: FloatTile, block: int) -> float:
    """The cycles that it takes to have one weight in a register, as a float."""
    if tile.epilogue.weights == FLOAT16 and block % 2 == 0:
        return 1.5
    return 4 if tile.epilogue.is_scaled else 1


def _registers(tile: FloatTile, block: int) -> tuple[list[str], list[str], list[list[str]]]:
    """The registers for the weights, for the inputs, and for each pixel's sums."""
    is_lone = tile.pixels == 1 and not tile.is_depthwise
    first, inputs = (0, _LONE_INPUTS) if is_lone else (len(PRODUCTS), block if tile.is_depthwise else tile.pixels)
    sums = [singles(first + inputs + block * (pixel + 1), block) for pixel in range(tile.pixels)]
    return singles(first, block), singles(first + block, inputs), sums
