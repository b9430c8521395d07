"""Cut the output into tiles of a few pixels, and gather what a tile reads into a patch of int16.

A *strip* is a run of neighbouring bytes in an input row: the channels of one column or, where channels are few, all
that one pixel reads from the row. The patch is a list of *steps*. For each row tap, and each pair of positions along
a strip, a step holds one word from every strip of the tile. Pixels that read the same column share its strip.

A signal, which has one column, is turned on its side: its row taps take the place of column taps, and share strips too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import Window
from onnx2c.kernels.dsp import frame
from onnx2c.kernels.dsp.assembly import Code, address, registers_except
from onnx2c.kernels.dsp.block import Block, Operand, Value, scheduled

PATCH, COUNTER = "r0", "r12"
SOURCES = "r1", "r2", "r3", "lr"
WORDS_PER_PASS = 8  # of the loop along the strips


@dataclass(frozen=True)
class Strip:
    row: int  # its place in `rows`, for the first row tap
    start: int  # from the tile's first byte
    inside: range  # the positions that are not padding


@dataclass(frozen=True)
class Tile:
    """Tiles that differ only in their place along the row are equal."""

    strips: tuple[Strip, ...]
    reads: tuple[tuple[int, ...], ...]  # [column tap][pixel]: which strip


@dataclass(frozen=True)
class Geometry:
    """How a convolution reads its rows. Distances are in bytes."""

    row_bytes: int
    rows: Window
    row_taps: int  # that the gather loops over: all, or 1 for a signal
    strip_bytes: int
    taps: tuple[tuple[int, int], ...]  # the row tap and start of the first pixel's strips, in the order of their use
    pixel_bytes: int
    out_width: int
    padding: int

    @property
    def steps(self) -> int:
        return self.row_taps * ((self.strip_bytes + 1) // 2)

    def runs(self, band: int, pixels: int) -> Iterator[tuple[Tile, list[int]]]:
        """Each run of equal tiles in a band, with the evenly spaced offsets at which they start."""
        whole, rest = divmod(band * self.out_width, pixels)
        sizes = [pixels] * whole + [rest] * bool(rest)
        if rest == 1 and whole and pixels > 2:  # a lone pixel is slow
            sizes[-2:] = [pixels - 1, 2]
        least, most = min(start for _, start in self.taps), max(start for _, start in self.taps) + self.strip_bytes
        inner: dict[int, Tile] = {}  # tiles with no padding are all alike, and a long row has thousands
        tiles, first = [], 0
        for size in sizes:
            offset, end = least + first * self.pixel_bytes, most + (first + size - 1) * self.pixel_bytes
            if band == 1 and offset >= 0 and end <= self.row_bytes:
                inner[size] = inner.get(size) or self._tile(range(first, first + size))[0]
                tiles.append((inner[size], offset))
            else:
                tiles.append(self._tile(range(first, first + size)))
            first += size
        for tile, run in groupby(tiles, key=lambda placed: placed[0]):
            yield tile, [offset for _, offset in run]

    def _tile(self, pixels: range) -> tuple[Tile, int]:
        places = [divmod(pixel, self.out_width) for pixel in pixels]
        pointers: dict[int, int] = {}  # for each input row, one of its places in `rows`

        def pointer(row: int, tap: int) -> int:
            return pointers.setdefault(row * self.rows.stride + tap * self.rows.dilation, row * self.rows.taps + tap)

        taps = [[(pointer(y, tap), start + x * self.pixel_bytes) for y, x in places] for tap, start in self.taps]
        distinct = list(dict.fromkeys(place for tap in taps for place in tap))
        offset = max(0, min(start for _, start in distinct))
        strips = tuple(
            Strip(row, start - offset, range(max(0, -start), min(self.strip_bytes, self.row_bytes - start)))
            for row, start in distinct
        )
        return Tile(strips, tuple(tuple(map(distinct.index, tap)) for tap in taps)), offset


def _pairs(length: int) -> list[range]:
    """The positions along a strip that each word holds. SXTB16 takes every other byte; a last odd one stands alone."""
    pairs = []
    for start in range(0, length, 4):
        quad = range(start, min(start + 4, length))
        pairs += [quad] if len(quad) <= 2 else [quad[0::2], quad[1::2]]
    return pairs


def in_pairs(weights: Array) -> Array:
    """Split the last axis, which runs along a strip, into [word, 2] as the patch has it."""
    length = weights.shape[-1]
    with_zero = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, 1)])
    return with_zero[..., [[*pair, length][:2] for pair in _pairs(length)]]


def patch_steps(block: Block, count: int, strips: int, is_direct: bool) -> Iterator[list[Value]]:
    """The words of the next steps from PATCH. A direct patch is the input row itself, and is widened as it is read."""
    if is_direct:
        for offset in range(0, 2 * count, 4):
            word = block.load(PATCH, offset)
            yield from ([block.widen(word, odd)] for odd in (0, 1))
    else:
        for step in range(count):
            yield [block.load(PATCH, 4 * (step * strips + strip)) for strip in range(strips)]


def gather(code: Code, geometry: Geometry, tile: Tile) -> None:
    """Fill the patch for the tile at frame.COLUMN."""
    rows = sorted({strip.row for strip in tile.strips})
    for first in range(0, len(rows), len(SOURCES)):
        _gather_rows(code, geometry, tile, dict(zip(rows[first:], SOURCES, strict=False)))


def _gather_rows(code: Code, geometry: Geometry, tile: Tile, sources: dict[int, str]) -> None:
    rows, column, padding, taps_left = "r8", "r9", "r10", "r11"
    strips = {index: strip for index, strip in enumerate(tile.strips) if strip.row in sources}
    spare = registers_except(PATCH, COUNTER, rows, column, padding, taps_left, *sources.values())
    step_bytes = 4 * len(tile.strips)

    def widen(pairs: list[range]) -> None:
        with scheduled(code, spare) as block:
            for index, strip in strips.items():
                for step, word in enumerate(strip_words(block, sources[strip.row], strip, pairs, padding)):
                    block.store(word, PATCH, step * step_bytes + 4 * index)

    # Only strips that lie wholly inside or wholly outside the row look the same in every pass of a loop.
    is_uniform = all(len(strip.inside) in (0, geometry.strip_bytes) for strip in strips.values())
    unroll = max(1, WORDS_PER_PASS // len(strips)) if is_uniform else geometry.strip_bytes

    for register, slot in (PATCH, frame.PATCH), (rows, frame.ROWS), (column, frame.COLUMN):
        code.load(register, slot)
    if any(len(strip.inside) < geometry.strip_bytes for strip in strips.values()):
        code.set(padding, geometry.padding % 2**16 * 0x10001)
    with code.repeat(geometry.row_taps, taps_left):
        code(*(f"ldr {source}, {address(rows, 4 * row)}" for row, source in sources.items()))
        code(*(f"add {source}, {source}, {column}" for source in sources.values()))
        ahead = along_strips(code, geometry.strip_bytes, unroll, widen, step_bytes, sources.values())
        if geometry.row_taps > 1:
            code.add(PATCH, ahead)
            code.add(rows, 4)


def along_strips(
    code: Code, length: int, unroll: int, write: Callable[[list[range]], None], step_bytes: int, sources: Iterable[str]
) -> int:
    """Have `write` fill the steps for some pairs, `unroll` words of input at a time, and return how far PATCH is
    then from the step after the last. Pairs count from where the `sources` point, and their steps from PATCH."""
    passes, rest = divmod(length, 4 * unroll) if length >= 8 * unroll else (0, length)
    if passes:
        with code.repeat(passes, COUNTER):
            write(_pairs(4 * unroll))
            code.add(PATCH, 2 * unroll * step_bytes)
            for source in sources:
                code.add(source, 4 * unroll)
    write(_pairs(rest))
    return len(_pairs(rest)) * step_bytes


def strip_words(block: Block, source: str, strip: Strip, pairs: list[range], padding: str) -> Iterator[Operand]:
    """A strip's word for each pair. The upper half beside a lone position is arbitrary: its weight is zero."""
    quads: dict[int, Operand] = {}
    end = max((pair[-1] for pair in pairs), default=0)
    for pair in pairs:
        odd = pair.start % 4
        first = pair.start - odd
        if first + 3 <= end and first in strip.inside and first + 3 in strip.inside:
            yield block.widen(quads.setdefault(first, block.load(source, strip.start + first)), odd)
        else:
            halves = [block.load(source, strip.start + at, "ldrsb") if at in strip.inside else padding for at in pair]
            yield halves[0] if halves[0] is halves[-1] else block.pack(*halves)
