"""The loops of layers that keep their channels apart: along a row in tiles, and in each tile over the channels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count, groupby, product

from onnx2c.ir.dims import upper
from onnx2c.ir.layers import Conv, Pool, Window
from onnx2c.kernels.dsp.assembly import Function, Unfit, registers_except
from onnx2c.kernels.dsp.block import Block, Value, scheduled

AT, WEIGHTS = "r0", "r1"  # AT is the offset, in every input row, of the current channel in the tile's first column
OUT_SLOT, WEIGHTS_SLOT, LIMIT_SLOT, TILES_SLOT, FIRST_FREE_SLOT = range(0, 20, 4)
MAX_TAPS = 128  # a window is unrolled
MAX_FRAME_BYTES = 256

Reads = tuple[tuple[tuple[int, int], ...], ...]  # for each pixel: (tap, offset from AT) of its columns inside the row


@dataclass(frozen=True)
class Sweep:
    width: int
    out_width: int
    channels: int
    rows: Window
    tap_columns: tuple[int, ...]  # what the first pixel reads
    stride: int
    pixels: int  # in a tile
    lanes: int  # channels in one pass
    band: int = 1

    @classmethod
    def of(cls, layer: Conv | Pool, pixels: int, lanes: int) -> Sweep:
        columns = layer.columns
        if layer.rows.taps * columns.taps > MAX_TAPS or layer.channels < lanes:
            raise Unfit
        tap_columns = tuple(tap * columns.dilation - upper(columns.before) for tap in range(columns.taps))
        widths = upper(layer.source.shape[2]), upper(layer.result.shape[2])
        return cls(*widths, layer.channels, replace(layer.rows, before=0), tap_columns, columns.stride, pixels, lanes)

    @property
    def row_taps(self) -> int:
        return self.rows.taps

    def input_row(self, row: int, tap: int) -> int:
        return row * self.rows.stride + tap * self.rows.dilation

    @cached_property
    def input_rows(self) -> dict[int, int]:
        """For each input row that the band reads, one of its places in `rows`."""
        places = product(range(self.band), range(self.row_taps))
        return {self.input_row(row, tap): index for index, (row, tap) in enumerate(places)}

    def inside(self, pixel: int) -> dict[int, int]:
        """The column of each tap that is not padding."""
        columns = (pixel * self.stride + column for column in self.tap_columns)
        return {tap: column for tap, column in enumerate(columns) if 0 <= column < self.width}

    def runs(self) -> Iterator[tuple[Reads, list[tuple[int, int]]]]:
        """Each run of equal tiles, with the first pixel and the first input column of each."""
        least, most = min(self.tap_columns), max(self.tap_columns)
        inner: Reads = ()  # whole tiles with no padding are all alike, and a long row has thousands
        tiles = []
        for first in range(0, self.out_width, self.pixels):
            start, last = first * self.stride + least, first + self.pixels - 1
            is_inner = start >= 0 and last < self.out_width and last * self.stride + most < self.width
            reads = inner
            if not (is_inner and inner):
                pixels = [self.inside(pixel) for pixel in range(first, min(last + 1, self.out_width))]
                start = min((column for taps in pixels for column in taps.values()), default=0)
                reads = tuple(tuple((tap, (at - start) * self.channels) for tap, at in taps.items()) for taps in pixels)
                inner = reads if is_inner else inner
            tiles.append((reads, (first, start)))
        for reads, run in groupby(tiles, key=lambda tile: tile[0]):
            yield reads, [place for _, place in run]


class Frame:
    """The stack slots that follow the fixed ones."""

    def __init__(self, sweep: Sweep, constants: list[int], spares: int) -> None:
        slots = count(FIRST_FREE_SLOT, 4)
        self.rows = {row: next(slots) for row in sweep.input_rows}
        self.constants = {value: next(slots) for value in dict.fromkeys(constants)}
        self.spares = [next(slots) for _ in range(spares)]
        self.size = next(slots)
        if self.size > MAX_FRAME_BYTES:
            raise Unfit


class Pass:
    """One pass of the innermost loop: `lanes` channels of a tile."""

    def __init__(self, block: Block, sweep: Sweep, reads: Reads, frame: Frame) -> None:
        self.block, self.sweep, self.reads, self.frame = block, sweep, reads, frame
        self._loaded: dict[tuple[int, int], Value] = {}
        self._rows: dict[int, Value] = {}
        self._out: Value | None = None
        self._is_one_column = not any(offset for taps in reads for _, offset in taps)

    def constant(self, value: int) -> Value:
        return self.block.slot(self.frame.constants[value])

    def point_at(self, *rows: int) -> None:
        """Do the address arithmetic for these rows now, so that it does not come between their loads."""
        for row in rows:
            if row not in self._rows:
                start = self.block.slot(self.frame.rows[row])
                self._rows[row] = start if self._is_one_column else self.block.compute("add", start, AT)

    def input(self, row: int, offset: int) -> Value:
        """One channel, sign-extended, or a word of four."""
        self.point_at(row)
        mnemonic = "ldrsb" if self.sweep.lanes == 1 else "ldr"
        load = self.block.load(self._rows[row], AT if self._is_one_column else offset, mnemonic)
        return self._loaded.setdefault((row, offset), load)

    def weight(self, index: int) -> Value:
        return self.block.load(WEIGHTS, 4 * index)

    def output(self, value: Value, pixel: int, lane: int = 0, mnemonic: str = "strb") -> None:
        self._out = self._out or self.block.compute("add", self.block.slot(OUT_SLOT), AT)
        self.block.store(value, self._out, pixel * self.sweep.channels + lane, mnemonic)


def function(
    sweep: Sweep, body: Callable[[Pass], None], constants: list[int], weight_bytes: int = 0, spares: int = 0
) -> Function:
    """`weight_bytes` are what one pass reads. If the channels do not divide, the last pass overlaps the one before."""
    frame = Frame(sweep, constants, spares)
    code = Function(frame.size)
    with scheduled(code, registers_except("r0", "r1", "r2")) as block:
        block.store("r1", "sp", OUT_SLOT)
        block.store("r2", "sp", WEIGHTS_SLOT)
        for row, index in sweep.input_rows.items():
            block.store(block.load("r0", 4 * index), "sp", frame.rows[row])
    for value, slot in frame.constants.items():
        code.set("r2", value)
        code.store("r2", slot)

    passes, odd_channels = divmod(sweep.channels, sweep.lanes)
    free = registers_except(AT, WEIGHTS) if weight_bytes else registers_except(AT)
    lead = 0  # OUT_SLOT holds `out + lead`, such that adding AT gives the place of the tile's results
    for reads, places in sweep.runs():
        first_pixel, first_column = places[0]
        code.set(AT, first_column * sweep.channels)
        code.add_to_slot(OUT_SLOT, (first_pixel - first_column) * sweep.channels - lead, "r2")
        lead = (first_pixel - first_column) * sweep.channels
        with code.repeat_in_slot(len(places), TILES_SLOT, "r2"):
            code.set_sum("r2", AT, (passes - 1) * sweep.lanes)
            code.store("r2", LIMIT_SLOT)
            if weight_bytes:
                code.load(WEIGHTS, WEIGHTS_SLOT)
            with code.while_lower(passes, (lambda: code.add(AT, odd_channels - sweep.lanes)) if odd_channels else None):
                with scheduled(code, free) as block:
                    body(Pass(block, sweep, reads, frame))
                    block.compare(AT, block.slot(LIMIT_SLOT))
                code.add(AT, sweep.lanes)
                code.add(WEIGHTS, weight_bytes)
                code.read_flash(weight_bytes)
            if len(places) > 1:
                columns = places[1][1] - first_column
                code.add(AT, (columns - 1) * sweep.channels)
                code.add_to_slot(OUT_SLOT, (sweep.pixels - columns) * sweep.channels, "r2")
                lead += len(places) * (sweep.pixels - columns) * sweep.channels
    code.leave()
    return code
