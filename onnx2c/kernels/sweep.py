"""The loops of DSP kernels that keep channels apart: along a row in tiles, and in each tile over the channels."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, product

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Address, Register, Shifted, Unfit, Value
from onnx2c.ir.dtypes import INT32, DType
from onnx2c.ir.layers import Window
from onnx2c.kernels.bands import band_parameters
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.settings import Number, to_load
from onnx2c.kernels.tiling import Row
from onnx2c.target.timing import Timing

_MOST_TAPS = 128  # a window is unrolled
_MOST_FRAME_BYTES = 256

Reads = tuple[tuple[tuple[int, int], ...], ...]  # for each pixel: (tap, column from the tile's first) inside the row


@dataclass(frozen=True)
class Sweep:
    source: DType
    result: DType
    row: Row
    rows: Window
    channels: int
    pixels: int  # in a tile
    lanes: int  # channels in one pass: 1, or the 4 bytes of a word
    band: int = 1

    def input_row(self, row: int, tap: int) -> int:
        return row * self.rows.stride + tap * self.rows.dilation

    @cached_property
    def input_rows(self) -> dict[int, int]:
        """For each input row that the band reads, one of its places in `rows`."""
        places = product(range(self.band), range(self.rows.taps))
        return {self.input_row(row, tap): index for index, (row, tap) in enumerate(places)}

    def runs(self) -> Iterator[tuple[Reads, int, int, int]]:
        """Each run of tiles that read alike: the reads, how many there are, and the first pixel and column."""
        row, described = self.row, []
        for run in row.runs(self.pixels):
            pixels = range(run.first, run.first + run.pixels)
            inside = [
                {t: at for t in range(row.taps) if 0 <= (at := row.column(pixel, t)) < row.width} for pixel in pixels
            ]
            start = min((column for taps in inside for column in taps.values()), default=0)
            described.append(
                (tuple(tuple((tap, at - start) for tap, at in taps.items()) for taps in inside), run, start)
            )
        for reads, alike in groupby(described, key=lambda each: each[0]):
            runs = list(alike)
            yield reads, sum(run.tiles for _, run, _ in runs), runs[0][1].first, runs[0][2]


class ChannelPass:
    """One pass of the innermost loop: `lanes` channels of a tile."""

    def __init__(self, code: Dsp, sweep: Sweep, reads: Reads, slots: _Slots, at: Register, weights: Register) -> None:
        """`at` is the offset, in every input row, of the current channel in the tile's first column."""
        self.code, self.sweep, self.reads, self.spares = code, sweep, reads, slots.spares
        self._slots, self._at, self._weights = slots, at, weights
        self._loaded: dict[tuple[int, int], Value] = {}
        self._rows: dict[int, Register] = {}
        self._out: Register | None = None
        self._is_one_column = not any(column for taps in reads for _, column in taps)

    def point_at(self, *rows: int) -> None:
        """Do the address arithmetic for these rows now, so that it does not come between their loads."""
        for row in rows:
            if row not in self._rows:
                start = self.code.load_word(self._slots.rows[row])
                self._rows[row] = start if self._is_one_column else self.code.operate("add", start, self._at)

    def input(self, row: int, column: int) -> Value:
        """One channel, sign-extended, or a word of four."""
        sweep = self.sweep
        if (row, column) not in self._loaded:
            self.point_at(row)
            offset = self._at if self._is_one_column else column * sweep.channels * sweep.source.itemsize
            dtype = sweep.source if sweep.lanes == 1 else INT32
            self._loaded[row, column] = self.code.load(dtype, Address(self._rows[row], offset))
        return self._loaded[row, column]

    def weight(self, offset: int) -> Value:
        return self.code.load_word(Address(self._weights, offset))

    def output(self, value: Register, pixel: int, lane: int = 0, dtype: DType | None = None) -> None:
        sweep, code = self.sweep, self.code
        self._out = self._out or code.operate("add", code.load_word(self._slots.out), _scaled(self._at, sweep))
        at = (pixel * sweep.channels + lane) * sweep.result.itemsize
        code.store(dtype or sweep.result, value, Address(self._out, at))


def _scaled(at: Register, sweep: Sweep) -> Register | Shifted:
    """Turn an offset in bytes of inputs into one in bytes of results."""
    bits = sweep.result.itemsize.bit_length() - sweep.source.itemsize.bit_length()
    return Shifted(at, "lsl" if bits > 0 else "lsr", abs(bits)) if bits else at


class _Slots:
    def __init__(self, code: Dsp, sweep: Sweep, spares: int) -> None:
        rows, out, weights, _ = code.arguments
        self.out, self.weights, self.limit, self.tiles = (
            code.stored(out),
            code.stored(weights),
            code.slot(),
            code.slot(),
        )
        self.rows = {row: code.stored(code.load_word(Address(rows, 4 * at))) for row, at in sweep.input_rows.items()}
        self.spares = [code.slot() for _ in range(spares)]


def function(
    hint: str,
    sweep: Sweep,
    timing: Timing,
    body: Callable[[ChannelPass], None],
    constants: Sequence[Number] = (),
    weight_bytes: int = 0,
    spares: int = 0,
) -> Function:
    """`constants` are kept on the stack, and `weight_bytes` are what one pass reads."""
    code = Dsp(hint, band_parameters(sweep.source, sweep.result), timing)
    slots, size = _Slots(code, sweep, spares), sweep.source.itemsize
    code.keep_settings(code.arguments[2], to_load(*constants))
    for constant in constants:
        code.keep_on_stack(constant)
    if (
        sweep.rows.taps * sweep.row.taps > _MOST_TAPS
        or sweep.channels % sweep.lanes
        or code.frame_bytes > _MOST_FRAME_BYTES
    ):
        raise Unfit

    passes, out_pixel = sweep.channels // sweep.lanes, sweep.channels * sweep.result.itemsize
    lead = 0  # the slot holds `out` plus so many pixels, such that adding `at` gives the place of the tile's results
    for reads, tiles, first_pixel, first_column in sweep.runs():
        at = code.constant(first_column * sweep.channels * size)
        code.add_to_slot(slots.out, (first_pixel - first_column - lead) * out_pixel)
        lead = first_pixel - first_column
        with code.repeat(tiles, slots.tiles):
            code.store(INT32, code.operate("add", at, (passes - 1) * sweep.lanes * size), slots.limit)
            weights = code.load_word(slots.weights)
            with code.while_lower(passes):
                body(ChannelPass(code, sweep, reads, slots, at, weights))
                code("cmp", at, code.load_word(slots.limit))
                code.add(at, sweep.lanes * size)
                code.add(weights, weight_bytes)
                code.note_weights(weight_bytes)
            if tiles > 1:
                columns = sweep.pixels * sweep.row.stride
                code.add(at, (columns - 1) * sweep.channels * size)
                code.add_to_slot(slots.out, (sweep.pixels - columns) * out_pixel)
                lead += tiles * (sweep.pixels - columns)
    return code.finish()
