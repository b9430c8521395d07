"""The sum of the inputs under each pixel of a tile, which weights with a zero point need."""

from __future__ import annotations

from functools import lru_cache

from onnx2c.kernels.dsp import frame
from onnx2c.kernels.dsp.assembly import Code, registers_except
from onnx2c.kernels.dsp.block import scheduled
from onnx2c.kernels.dsp.patch import PATCH, Geometry, Tile, patch_steps

ONES, ROWS_LEFT, COUNTER = "r9", "r10", "r11"
TOTALS = "r7", "r8", "r12", "r6"
UNROLL = 4  # even, as a direct patch has two steps in a word


@lru_cache(maxsize=512)
def routine(geometry: Geometry, tile: Tile, is_direct: bool) -> Code:
    """Reads the patch, and fills `frame.input_sum`."""
    code, totals = Code("input_sums"), TOTALS[: len(tile.reads[0])]

    def add_steps(count: int, mnemonic: str = "smlad") -> None:
        with scheduled(code, registers_except(PATCH, ONES, ROWS_LEFT, COUNTER, "lr", *totals)) as block:
            for strips in patch_steps(block, count, len(tile.strips), is_direct):
                for strip, pixel in sorted((strip, pixel) for tap in tile.reads for pixel, strip in enumerate(tap)):
                    block.accumulate(mnemonic, strips[strip], ONES, total=totals[pixel])
        code.add(PATCH, count * (2 if is_direct else 4 * len(tile.strips)))

    code.load(PATCH, frame.PATCH)
    code.set(ONES, 0x10001)
    for total in totals:
        code.set(total, 0)
    with code.repeat(geometry.row_taps, ROWS_LEFT):
        code.unrolled(geometry.strip_bytes // 2, UNROLL, COUNTER, add_steps)
        if geometry.strip_bytes % 2:
            add_steps(1, "smlabb")  # the upper half beside a lone position is arbitrary
    for pixel, total in enumerate(totals):
        code.store(total, frame.input_sum(pixel))
    code("bx lr")
    return code
