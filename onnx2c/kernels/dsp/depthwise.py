"""Depthwise convolutions, read straight from the rows.

The weights of one pass are words: the filter as pairs of int16, then a multiplier for each lane, then a bias for each
lane and each *edge*. An edge is the set of column taps that lie inside the row; its bias holds what the others add.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial, reduce
from itertools import groupby

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import Conv, Requantization
from onnx2c.kernels.dsp import sweep
from onnx2c.kernels.dsp.assembly import Function
from onnx2c.kernels.dsp.block import Value
from onnx2c.kernels.dsp.multiply import block_channels
from onnx2c.kernels.dsp.requantize import Scaling
from onnx2c.kernels.dsp.sweep import Pass, Sweep
from onnx2c.kernels.dsp.wrapper import Weights, those_that_fit, wrap
from onnx2c.kernels.kernel import Kernel

MAX_HELD_SUMS = 6
MAX_PIXELS = 16
MAX_BAND = 6
HELD_WHEN_PARKING = 3  # in a wider tile, the other sums wait on the stack from one pair of rows to the next
HALVES = "bt"  # as SMLAxy names them


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    scaling: Scaling

    @cached_property
    def edges(self) -> list[tuple[int, ...]]:
        return list(dict.fromkeys(tuple(dict(pixel)) for reads, _ in self.sweep.runs() for pixel in reads))

    @property
    def parks(self) -> bool:
        return self.sweep.pixels > MAX_HELD_SUMS

    @property
    def filter_words(self) -> int:
        return (self.sweep.row_taps * len(self.sweep.tap_columns) * self.sweep.lanes + 1) // 2

    @property
    def pass_bytes(self) -> int:
        return 4 * (self.filter_words + self.sweep.lanes * (1 + len(self.edges)))


def kernels(layer: Conv, requantization: Requantization) -> Iterator[Kernel]:
    height, width = upper(layer.result.shape[1]), upper(layer.result.shape[2])
    even_splits = {-(-width // tiles) for tiles in range(1, width + 1)}
    tiles = [(1, 1, 4), *((1, pixels, 1) for pixels in sorted(even_splits) if pixels <= MAX_PIXELS)]
    if width == layer.columns.taps == 1 and layer.columns.before == 0:
        tiles += [(band, 1, 1) for band in range(2, min(height, MAX_BAND) + 1)]
    return those_that_fit(partial(_kernel, layer, requantization), tiles)


def _kernel(layer: Conv, requantization: Requantization, tile: tuple[int, int, int]) -> Kernel:
    band, pixels, lanes = tile
    plan = Plan(Sweep.of(layer, pixels, lanes), Scaling.of(requantization))
    return wrap(
        f"depthwise {band * pixels}x{lanes}",
        layer,
        {rows: _function(replace(plan, sweep=replace(plan.sweep, band=rows))) for rows in sorted({1, band})},
        code_key=(plan, band),
        taps=layer.rows.taps,
        weights=Weights(-(-layer.channels // lanes) * plan.pass_bytes, partial(_pack, layer, requantization, plan)),
    )


def _pack(layer: Conv, requantization: Requantization, plan: Plan) -> Array:
    channels = block_channels(layer.channels, plan.sweep.lanes)
    filters = layer.weights[channels, :, :, 0].astype(np.int64)  # [pass, lane, row tap, column tap]
    if plan.sweep.lanes == 1:
        pairs = [filters[:, 0, row : row + 2].swapaxes(1, 2) for row in range(0, layer.rows.taps, 2)]
        halves = np.concatenate([pair.reshape(len(channels), -1) for pair in pairs], axis=1)
    else:
        halves = np.moveaxis(filters, 1, -1).reshape(len(channels), -1)
    halves = np.pad(halves, [(0, 0), (0, halves.shape[1] % 2)]) % 2**16
    skipped = [np.delete(filters, edge, axis=3).sum(axis=(2, 3)) for edge in map(list, plan.edges)]
    biases = [layer.bias[channels] + layer.padding * weights for weights in skipped]
    words = halves[:, 0::2] + (halves[:, 1::2] << 16)
    return np.concatenate([words, requantization.multipliers[channels], *biases], axis=1).astype(np.uint32)


@lru_cache(maxsize=256)
def _function(plan: Plan) -> Function:
    def body(tile: Pass) -> None:
        sums = _Sums(plan, tile)
        (_four_channels if plan.sweep.lanes == 4 else _down_rows if plan.sweep.band > 1 else _along_row)(tile, sums)
        sums.finish_rest()

    return sweep.function(plan.sweep, body, [plan.scaling.rounding], plan.pass_bytes, plan.sweep.pixels * plan.parks)


class _Sums:
    """The unfinished sums of a pass, by pixel and lane."""

    def __init__(self, plan: Plan, tile: Pass) -> None:
        self._tile, self._scaling, self.parks = tile, plan.scaling, plan.parks
        lanes = plan.sweep.lanes
        self._rounding = tile.constant(plan.scaling.rounding)
        self._multipliers, *biases = (
            [tile.weight(plan.filter_words + lanes * place + lane) for lane in range(lanes)]
            for place in range(1 + len(plan.edges))
        )
        self._totals = {
            (pixel, lane): bias
            for pixel, taps in enumerate(tile.reads * plan.sweep.band)
            for lane, bias in enumerate(biases[plan.edges.index(tuple(tap for tap, _ in taps))])
        }

    def add(self, mnemonic: str, inputs: Value, weights: Value, pixel: int, lane: int = 0) -> None:
        self._totals[pixel, lane] = self._tile.block.compute(mnemonic, inputs, weights, self._totals[pixel, lane])

    def park(self, pixel: int) -> None:
        self._totals[pixel, 0] = self._tile.block.park(self._totals[pixel, 0], self._tile.frame.spares[pixel])

    def finish(self, pixel: int, lane: int = 0) -> None:
        total = self._totals.pop((pixel, lane))
        result = self._scaling.apply(self._tile.block, total, self._multipliers[lane], self._rounding)
        self._tile.output(result, pixel, lane)

    def finish_rest(self) -> None:
        for pixel, lane in list(self._totals):
            self.finish(pixel, lane)


def _along_row(tile: Pass, sums: _Sums) -> None:
    """One channel, two row taps at a time. Each column is loaded once, and goes to every pixel that reads it.

    The direction alternates, so that a pair of rows starts with the sums that the pair before left in registers.
    """
    input_rows, column_taps = list(tile.sweep.input_rows), len(tile.sweep.tap_columns)
    terms = sorted((offset, pixel, tap) for pixel, taps in enumerate(tile.reads) for tap, offset in taps)
    for first in range(0, len(input_rows) if terms else 0, 2):
        rows = input_rows[first : first + 2]
        weights = [tile.weight(first // 2 * column_taps + word) for word in range(column_taps)]
        last_offsets = {pixel: offset for offset, pixel, _ in terms}
        held = sorted(last_offsets, reverse=first % 4 == 2)[-HELD_WHEN_PARKING:]
        tile.point_at(*rows)
        for offset, readers in groupby(terms, key=lambda term: term[0]):
            column = reduce(tile.block.pack, [tile.input(row, offset) for row in rows])
            for _, pixel, tap in readers:
                mnemonic, word = ("smlad", tap) if len(rows) == 2 else (f"smlab{HALVES[tap % 2]}", tap // 2)
                sums.add(mnemonic, column, weights[word], pixel)
                if sums.parks and offset == last_offsets[pixel]:
                    if rows[-1] == input_rows[-1]:
                        sums.finish(pixel)
                    elif pixel not in held:
                        sums.park(pixel)
        terms.reverse()


def _down_rows(tile: Pass, sums: _Sums) -> None:
    """One channel of a band of one column. Each row is loaded once, and goes to every pixel that reads it."""
    taps, input_row = range(tile.sweep.row_taps), tile.sweep.input_row
    weights = [tile.weight(word) for word in range(len(taps[::2]))]
    terms = sorted(
        ([input_row(pixel, tap) for tap in taps[2 * word : 2 * word + 2]], pixel, word)
        for pixel in range(tile.sweep.band)
        for word in range(len(weights))
    )
    for rows, readers in groupby(terms, key=lambda term: term[0]):
        inputs = reduce(tile.block.pack, [tile.input(row, 0) for row in rows])
        for _, pixel, word in readers:
            sums.add("smlad" if len(rows) == 2 else "smlabb", inputs, weights[word], pixel)


def _four_channels(tile: Pass, sums: _Sums) -> None:
    """One pixel, a word at a time. This suits a single row of one column, where no input is read twice."""
    for row_tap, row in enumerate(tile.sweep.input_rows):
        for tap, offset in tile.reads[0]:
            first = 2 * (row_tap * len(tile.sweep.tap_columns) + tap)
            weights = tile.weight(first), tile.weight(first + 1)
            for odd in 0, 1:
                inputs = tile.block.widen(tile.input(row, offset), odd)
                for half in 0, 1:
                    sums.add(f"smla{HALVES[half]}{HALVES[odd]}", inputs, weights[half], 0, lane=2 * half + odd)
