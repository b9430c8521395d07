"""Gather what a tile of a few pixels reads into a patch of int16.

A *strip* is a run of neighbouring inputs in a row: the channels of one column or, where channels are few, all that
one pixel reads from the row. The patch is a list of *steps*. For each row tap, and each pair of positions along a
strip, a step holds one word from every strip of the tile. Pixels that read the same column share its strip.

A signal, which has one column, is turned on its side: its row taps take the place of column taps, and share strips too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from onnx2c.emit.instruction import Address, Register, Value
from onnx2c.ir.dtypes import INT8, INT16, INT32, Array, DType
from onnx2c.kernels.convolution import ConvShape
from onnx2c.kernels.gemm.dsp import frame
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.tiling import cut

_MOST_SOURCES = 4  # rows that are read together
_QUADS_PER_PASS = 8  # of the loop along the strips


@dataclass(frozen=True)
class PatchStrip:
    row: int  # its place in `rows`, for the first row tap
    start: int  # from the tile's first input
    inside: range  # the positions that are not padding


@dataclass(frozen=True)
class PatchTile:
    """Tiles that differ only in their place along the row are equal."""

    strips: tuple[PatchStrip, ...]
    reads: tuple[tuple[int, ...], ...]  # [column tap][pixel]: which strip


@dataclass(frozen=True)
class PatchGeometry:
    """How a convolution reads its rows. Distances are in elements."""

    shape: ConvShape
    row_taps: int  # that the gather loops over: all, or 1 for a signal
    strip: int  # its length
    taps: tuple[tuple[int, int], ...]  # the row tap and start of the first pixel's strips, in the order of their use

    @property
    def has_tail(self) -> bool:
        """Whether the odd last inputs of the row taps pair up with each other, in steps after all the others."""
        return self.strip > self.shape.channels and self.strip % 2 == 1 < self.row_taps and not self.shape.has_offsets

    @property
    def steps(self) -> int:
        return (self.row_taps * self.strip + 1) // 2 if self.has_tail else self.row_taps * ((self.strip + 1) // 2)

    def runs(self, band: int, pixels: int) -> Iterator[tuple[PatchTile, list[int]]]:
        """Each run of equal tiles in a band, with the evenly spaced offsets at which they start."""
        row = self.shape.row
        if band > 1:  # a tile may span rows, so two are alike only by chance
            placed = [self._tile(tile) for tile in cut(band * row.out_width, pixels, "balanced")]
        else:
            placed = []
            for run in row.runs(pixels, "balanced"):
                tile, offset = self._tile(range(run.first, run.first + run.pixels))
                step = run.pixels * row.stride * self.shape.pitch * any(strip.inside for strip in tile.strips)
                placed += ((tile, offset + number * step) for number in range(run.tiles))
        for tile, alike in groupby(placed, key=lambda each: each[0]):
            yield tile, [offset for _, offset in alike]

    def _tile(self, pixels: range) -> tuple[PatchTile, int]:
        shape, rows = self.shape, self.shape.rows
        places = [divmod(pixel, shape.row.out_width) for pixel in pixels]
        pointers: dict[int, int] = {}  # for each input row, one of its places in `rows`

        def pointer(row: int, tap: int) -> int:
            return pointers.setdefault(row * rows.stride + tap * rows.dilation, row * rows.taps + tap)

        pixel_step, row_size = shape.row.stride * shape.pitch, shape.row.width * shape.pitch
        taps = [[(pointer(y, tap), start + x * pixel_step) for y, x in places] for tap, start in self.taps]
        distinct = list(dict.fromkeys(place for tap in taps for place in tap))
        offset = max(0, min(start for _, start in distinct))
        strips = tuple(
            PatchStrip(row, start - offset, range(max(0, -start), min(self.strip, row_size - start)))
            for row, start in distinct
        )
        return PatchTile(strips, tuple(tuple(map(distinct.index, tap)) for tap in taps)), offset


def _pairs(length: int, dtype: DType) -> list[range]:
    """The positions along a strip that each word holds. SXTB16 takes every other byte; a last odd one stands alone."""
    quads = cut(length, 4 if dtype == INT8 else 2)
    return [pair for quad in quads for pair in ([quad] if len(quad) <= 2 else [quad[0::2], quad[1::2]])]


def in_pairs(weights: Array, source: DType) -> Array:
    """Split the last axis, which runs along a strip, into [word, 2] as the patch has it."""
    length = weights.shape[-1]
    with_zero = np.pad(weights, [(0, 0)] * (weights.ndim - 1) + [(0, 1)])
    return with_zero[..., [[*pair, length][:2] for pair in _pairs(length, source)]]


def step_bytes(strips: int, direct: DType | None) -> int:
    """A `direct` patch is the input row itself, of that type."""
    return 4 * strips if direct is None else 2 * direct.itemsize


def patch_steps(code: Dsp, patch: Address, count: int, strips: int, direct: DType | None) -> Iterator[list[Value]]:
    """The words of the next steps. Bytes are widened as they are read."""
    assert isinstance(patch.offset, int)
    if direct is not None and direct == INT8:
        for offset in range(0, 2 * count, 4):
            word = code.load_word(Address(patch.base, patch.offset + offset))
            yield from ([code.widen(word, odd)] for odd in (0, 1))
    else:
        for step in range(count):
            first = patch.offset + 4 * step * strips
            yield [code.load_word(Address(patch.base, first + 4 * strip)) for strip in range(strips)]


def gather(code: Dsp, geometry: PatchGeometry, tile: PatchTile) -> None:
    """Fill the patch for the tile at frame.COLUMN."""
    rows = sorted({strip.row for strip in tile.strips})
    for some in cut(len(rows), _MOST_SOURCES):
        _gather_rows(code, geometry, tile, rows[some.start : some.stop])


def _gather_rows(code: Dsp, geometry: PatchGeometry, tile: PatchTile, own_rows: list[int]) -> None:
    shape, size = geometry.shape, step_bytes(len(tile.strips), None)
    strips = {index: strip for index, strip in enumerate(tile.strips) if strip.row in own_rows}
    patch, rows, column = map(code.load_word, (frame.PATCH, frame.ROWS, frame.COLUMN))
    padding = padding_word(code, shape, any(len(strip.inside) < geometry.strip for strip in strips.values()))

    def widen(pairs: list[range]) -> None:
        for index, strip in strips.items():
            for step, word in enumerate(strip_words(code, shape, sources[strip.row], strip, pairs, padding)):
                code.store(INT32, word, Address(patch, step * size + 4 * index))

    # Only strips that lie wholly inside or wholly outside the row look the same in every pass of a loop.
    is_uniform = all(len(strip.inside) in (0, geometry.strip) for strip in strips.values())
    unroll = max(1, _QUADS_PER_PASS // len(strips)) if is_uniform else geometry.strip
    length = geometry.strip - geometry.has_tail
    tail, to_next = code.operate("add", patch, geometry.row_taps * length // 2 * size), code.constant(2)
    with code.repeat(geometry.row_taps):
        sources = {row: code.operate("add", code.load_word(Address(rows, 4 * row)), column) for row in own_rows}
        if geometry.has_tail:
            for index, strip in strips.items():
                (last,) = strip_words(code, shape, sources[strip.row], strip, [range(length, length + 1)], padding)
                code.store(INT16, last, Address(tail, 4 * index))
            code.add(tail, to_next)
            code("rsb", to_next, to_next, size)  # the other half of the word, and then the next step
        ahead = along_strips(code, shape.source, length, unroll, widen, patch, size, sources.values())
        if geometry.row_taps > 1:
            code.add(patch, ahead)
            code.add(rows, 4)


def padding_word(code: Dsp, shape: ConvShape, is_needed: bool) -> Register:
    if isinstance(shape.padding, int):
        return code.constant(shape.padding % 2**16 * 0x10001 * is_needed)
    return code.pack(level := code.number(shape.padding), level) if is_needed else code.constant(0)


def along_strips(
    code: Dsp,
    dtype: DType,
    length: int,
    unroll: int,
    write: Callable[[list[range]], None],
    patch: Register,
    size: int,
    sources: Iterable[Register],
) -> int:
    """Have `write` fill the steps for some pairs, for `4 * unroll` inputs at a time. Pairs count from where the
    `sources` point, and their steps, of `size` bytes, from `patch`. Returns how far that then is from the end."""
    passes, rest = divmod(length, 4 * unroll) if length >= 8 * unroll else (0, length)
    if passes:
        with code.repeat(passes):
            write(_pairs(4 * unroll, dtype))
            code.add(patch, 2 * unroll * size)
            for source in sources:
                code.add(source, 4 * unroll * dtype.itemsize)
    write(_pairs(rest, dtype))
    return len(_pairs(rest, dtype)) * size


def strip_words(
    code: Dsp, shape: ConvShape, source: Register, strip: PatchStrip, pairs: list[range], padding: Register
) -> Iterator[Register]:
    """A strip's word for each pair. The upper half beside a lone position is arbitrary: its weight is zero."""

    def address(position: int) -> Address:
        return Address(source, (strip.start + position) * shape.source.itemsize)

    words: dict[int, Register] = {}
    for pair in pairs:
        if shape.is_aligned and pair.start in strip.inside:  # then the strip is whole words, and all of it is inside
            first = pair.start - pair.start % 2
            word = words[first] = words.get(first) or code.load_word(address(first))
            yield code.widen(word, pair.start % 2) if shape.source == INT8 else word
        else:
            halves = [code.load(shape.source, address(at)) if at in strip.inside else padding for at in pair]
            yield halves[0] if halves[0] is halves[-1] else code.pack(*halves)
