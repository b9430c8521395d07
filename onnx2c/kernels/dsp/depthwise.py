"""Depthwise convolutions, read straight from the rows.

The weights of one pass are words: the filter as pairs of int16, then a multiplier for each lane, then a bias for each
lane and each *edge*. An edge is the set of column taps that lie inside the row; its bias holds what the others add.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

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

MAX_PIXELS = 8
HALVES = "bt"  # as SMLAxy names them


@dataclass(frozen=True)
class Plan:
    sweep: Sweep
    scaling: Scaling

    @cached_property
    def edges(self) -> list[tuple[int, ...]]:
        return list(dict.fromkeys(tuple(self.sweep.inside(pixel)) for pixel in range(self.sweep.out_width)))

    @property
    def filter_words(self) -> int:
        return (self.sweep.row_taps * len(self.sweep.tap_columns) * self.sweep.lanes + 1) // 2

    @property
    def pass_bytes(self) -> int:
        return 4 * (self.filter_words + self.sweep.lanes * (1 + len(self.edges)))


def kernels(layer: Conv, requantization: Requantization) -> Iterator[Kernel]:
    widest = min(MAX_PIXELS, upper(layer.result.shape[2]))
    tiles = [(1, 4), *((pixels, 1) for pixels in range(1, widest + 1))]
    return those_that_fit(partial(_kernel, layer, requantization), tiles)


def _kernel(layer: Conv, requantization: Requantization, tile: tuple[int, int]) -> Kernel:
    pixels, lanes = tile
    plan = Plan(Sweep.of(layer, pixels, lanes), Scaling.of(requantization))
    weights = Weights(-(-layer.channels // lanes) * plan.pass_bytes, partial(_pack, layer, requantization, plan))
    return wrap(f"depthwise {pixels}x{lanes}", layer, {1: _function(plan)}, code_key=plan, weights=weights)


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
    return sweep.function(plan.sweep, partial(_body, plan), [plan.scaling.rounding], plan.pass_bytes)


def _body(plan: Plan, tile: Pass) -> None:
    lanes = plan.sweep.lanes
    biases = {
        edge: [tile.weight(plan.filter_words + lanes * place + lane) for lane in range(lanes)]
        for place, edge in enumerate(plan.edges, 1)
    }
    sums = [list(biases[tuple(tap for tap, _ in taps)]) for taps in tile.reads]
    (_one_channel if lanes == 1 else _four_channels)(tile, sums)
    rounding = tile.constant(plan.scaling.rounding)
    for lane in range(lanes):
        multiplier = tile.weight(plan.filter_words + lane)
        results = [plan.scaling.apply(tile.block, totals[lane], multiplier, rounding) for totals in sums]
        for pixel, result in enumerate(results):
            tile.output(result, pixel, lane)


def _one_channel(tile: Pass, sums: list[list[Value]]) -> None:
    """Two rows at a time. Each column is loaded once, and goes to every pixel that reads it."""
    block, row_taps, column_taps = tile.block, tile.sweep.row_taps, len(tile.sweep.tap_columns)
    readers: dict[int, list[tuple[int, int]]] = {}
    for pixel, taps in enumerate(tile.reads):
        for tap, offset in taps:
            readers.setdefault(offset, []).append((pixel, tap))
    for row in range(0, row_taps if readers else 0, 2):
        is_pair = row + 1 < row_taps
        weights = [tile.weight(row // 2 * column_taps + word) for word in range(column_taps)]
        tile.point_at(row, row + is_pair)
        for offset in sorted(readers):
            column = tile.input(row, offset)
            if is_pair:
                column = block.pack(column, tile.input(row + 1, offset))
            for pixel, tap in readers[offset]:
                mnemonic, word = ("smlad", tap) if is_pair else (f"smlab{HALVES[tap % 2]}", tap // 2)
                sums[pixel][0] = block.compute(mnemonic, column, weights[word], sums[pixel][0])


def _four_channels(tile: Pass, sums: list[list[Value]]) -> None:
    """One pixel, a word at a time. This suits rows of one column, where no input is read twice."""
    block, totals = tile.block, sums[0]
    for row in range(tile.sweep.row_taps):
        for tap, offset in tile.reads[0]:
            first = 2 * (row * len(tile.sweep.tap_columns) + tap)
            weights = tile.weight(first), tile.weight(first + 1)
            for odd in 0, 1:
                inputs = block.widen(tile.input(row, offset), odd)
                for half in 0, 1:
                    lane = 2 * half + odd
                    totals[lane] = block.compute(
                        f"smla{HALVES[half]}{HALVES[odd]}", inputs, weights[half], totals[lane]
                    )
