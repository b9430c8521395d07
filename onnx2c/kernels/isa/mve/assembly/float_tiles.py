"""Tiles on Helium: four channels of weights, times one input in a core register.

The lanes past a block's last channel hold sums of other weights, and are not stored.
"""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.emit.instruction import Address, Register, Value
from onnx2c.ir.dtypes import BFLOAT16, FLOAT, FLOAT16, DType
from onnx2c.kernels.gemm.floats.assembly import MOST_PIXELS, Assembler, Sums
from onnx2c.kernels.gemm.floats.tile import FloatTile
from onnx2c.kernels.isa.fpu import float_bits
from onnx2c.kernels.isa.mve.code import FLOAT_LANES, FLOAT_REQUIRES, VECTOR_BYTES, Mve
from onnx2c.kernels.tiling import cut

_SUM_VECTORS = 6  # the other two take weights in turn, so that a load can overlap a multiply


class HeliumTiles(Assembler[Mve]):
    isa, name, requires = Mve, Mve.name, FLOAT_REQUIRES

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        return range(_SUM_VECTORS // pixels * FLOAT_LANES, 0, -FLOAT_LANES) if pixels <= MOST_PIXELS else ()

    def step_effort(self, tile: FloatTile, block: int) -> float:
        # A vector instruction takes two cycles, of which a neighbour on another unit hides one.
        vectors = len(_lanes(block))
        inputs = tile.pixels * (vectors if tile.is_depthwise else 1)
        return vectors * (1.5 * tile.pixels + 1 + 2 * tile.epilogue.is_scaled) + inputs + 0.5

    def start(self, code: Mve, tile: FloatTile, block: int, weights: Register) -> Sums:
        if tile.epilogue.is_scaled:
            first = [code.vector("vdup.32", code.shared_constant(0)) for _ in _lanes(block)]
        else:
            first = [_take(code, weights, FLOAT, lanes) for lanes in _lanes(block)]
        if tile.is_depthwise:
            _mask_tail(code, block)
        return [first, *([code.vector("vorr", each, each) for each in first] for _ in range(1, tile.pixels))]

    def accumulate(
        self, code: Mve, tile: FloatTile, block: int, sums: Sums, inputs: Sequence[Register], weights: Register
    ) -> None:
        def run(steps: int) -> None:
            for _ in range(steps):
                values: dict[Register, Value] = {}
                for vector, lanes in enumerate(_lanes(block)):
                    factors = _take(code, weights, tile.epilogue.weights, lanes)
                    for pointer, totals in zip(inputs, sums, strict=True):
                        if tile.is_depthwise:
                            values[pointer] = code.load_vector(
                                Address(pointer, VECTOR_BYTES * vector), 4, 32, lanes < FLOAT_LANES
                            )
                        elif vector == 0:
                            values[pointer] = code.load_word(Address(pointer, 0, 4))
                        code("vfma.f32", totals[vector], factors, values[pointer])

        if tile.depth <= (1 if tile.is_rolled else 5):
            run(tile.depth)
            return
        steps = 1 if tile.is_rolled else 4 if tile.depth % 4 == 0 else 2
        with code.hardware_loop(code.constant(tile.depth // steps), tile.depth // steps):
            run(steps)
        run(tile.depth % steps)

    def finish(self, code: Mve, tile: FloatTile, block: int, sums: Sums, weights: Register) -> None:
        for mnemonic in ("vmul.f32", "vadd.f32") if tile.epilogue.is_scaled else ():
            for vector, lanes in enumerate(_lanes(block)):
                operand = _take(code, weights, FLOAT, lanes)
                for totals in sums:
                    code(mnemonic, totals[vector], totals[vector], operand)
        for bound, is_low in tile.epilogue.bounds:
            limit = code.vector("vdup.32", code.constant(float_bits(bound)))
            for total in (total for totals in sums for total in totals):  # VMAXNM would lose a NaN
                code("vcmp.f32", "gt", *((limit, total) if is_low else (total, limit)))
                code("vpsel", total, limit, total)
        _mask_tail(code, block)

    def store(self, code: Mve, block: int, totals: Sequence[Register], out: Register) -> None:
        for vector, (lanes, total) in enumerate(zip(_lanes(block), totals, strict=True)):
            code.store_vector(total, Address(out, VECTOR_BYTES * vector), 4, 32, lanes < FLOAT_LANES)


def _take(code: Mve, pointer: Register, dtype: DType, lanes: int) -> Value:
    vector = code.load_vector(Address(pointer, 0, dtype.itemsize * lanes), dtype.itemsize, 32)
    if dtype == BFLOAT16:
        return code.vector("vshl.i32", vector, 16)
    if dtype == FLOAT16:
        return code.vector("vcvtb.f32.f16", vector)
    return vector if dtype == FLOAT else code.vector("vcvt.f32.s32", vector)


def _mask_tail(code: Mve, block: int) -> None:
    if block % FLOAT_LANES:
        code.keep_lanes(block % FLOAT_LANES, 32)


def _lanes(block: int) -> list[int]:
    return [len(channels) for channels in cut(block, FLOAT_LANES)]
