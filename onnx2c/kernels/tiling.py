"""Cut the pixels of a row, or the channels of a pixel, into the tiles that a kernel computes together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal, NamedTuple, TypeAlias

from onnx2c.ir.layers import Conv, Pool, Window

# What becomes of the items that do not fill a tile. They get a short tile, or a whole one that overlaps the one
# before, which needs no code of its own. "balanced" is "short", but a lone item gets one from the tile before.
Remainder: TypeAlias = Literal["short", "overlap", "balanced"]


def cut(total: int, size: int, remainder: Remainder = "short") -> list[range]:
    tiles = [range(first, min(first + size, total)) for first in range(0, total, size)]
    if len(tiles) > 1 and remainder == "overlap":
        tiles[-1] = range(total - size, total)
    elif len(tiles) > 1 and remainder == "balanced" and len(tiles[-1]) == 1 and size > 2:
        tiles[-2:] = [range(tiles[-2].start, total - 2), range(total - 2, total)]
    return tiles


def groups_of(size: int, total: int) -> list[tuple[int, int]]:
    """The sizes in `cut(total, size)`, each with how many there are."""
    return [(each, number) for each, number in ((size, total // size), (total % size, 1)) if each and number]


class TileRun(NamedTuple):
    """Neighbouring tiles that meet the padding alike, so that one loop serves them."""

    first: int  # pixel
    tiles: int
    pixels: int  # in each tile
    inside: range  # the columns that are not padding, counted from the first one that a tile reads


@dataclass(frozen=True)
class Row:
    """How a layer reads along a row, where all of that is constant."""

    taps: int
    stride: int
    dilation: int
    before: int
    width: int
    out_width: int

    @classmethod
    def of(cls, layer: Conv | Pool) -> Row | None:
        window, width, out_width = layer.columns, layer.source.shape[2], layer.result.shape[2]
        if not (isinstance(width, int) and isinstance(out_width, int) and isinstance(window.before, int)):
            return None
        dilation = window.dilation if window.taps > 1 else 1  # so that 1 means that the taps are neighbours
        return (
            cls(window.taps, window.stride, dilation, window.before, width, out_width) if width and out_width else None
        )

    @property
    def window(self) -> Window:
        return Window(self.taps, self.stride, self.dilation, self.before)

    @property
    def is_padded(self) -> bool:
        return self.window.may_pad(self.width, self.out_width)

    def column(self, pixel: int, tap: int = 0) -> int:
        """What a pixel reads at a tap. Outside `range(width)` that is padding."""
        return pixel * self.stride + tap * self.dilation - self.before

    def runs(self, pixels: int, remainder: Remainder = "short") -> list[TileRun]:
        def likeness(placed: tuple[int, range]) -> tuple[int, range, bool]:
            number, tile = placed
            first, end = self.column(tile[0]), self.column(tile[-1], self.taps - 1) + 1
            return len(tile), range(max(-first, 0), min(self.width, end) - first), tile.start == number * pixels

        runs = []
        for (size, inside, _), alike in groupby(enumerate(cut(self.out_width, pixels, remainder)), likeness):
            tiles = [tile for _, tile in alike]
            runs.append(TileRun(tiles[0].start, len(tiles), size, inside))
        return runs

    def readers(self, run: TileRun, taps: range) -> dict[int, list[tuple[int, int]]]:
        """For each column under a tile, in order and counted from its first: the pixels and taps that read it."""
        found: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(run.pixels):
            for tap in taps:
                found.setdefault(self.column(pixel, tap) + self.before, []).append((pixel, tap))
        return dict(sorted(found.items()))


def unpadded(window: Window) -> Window:
    """Of the rows' window, what a kernel's code may depend on: the caller deals with their padding."""
    return replace(window, before=0)
