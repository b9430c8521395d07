"""3x3 convolutions by Winograd's F(2x2, 3x3): 16 multiplications for a square of 2x2 outputs, in place of 36.

A square's 4x4 inputs and the filters are each transformed to 16 *positions*. Every position is a matrix product over
the channels, and the outputs are sums and differences of the 16 results. The filter transform is doubled along both
axes, which keeps it in integers: the outputs are exactly four times the sums. Its int16 take 3.6 times the flash.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache, partial
from itertools import groupby, product

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import Conv, Requantization
from onnx2c.kernels.dsp.assembly import Function
from onnx2c.kernels.dsp.multiply import block_channels
from onnx2c.kernels.dsp.patch import PATCH, in_pairs
from onnx2c.kernels.dsp.requantize import Scaling
from onnx2c.kernels.dsp.winograd import frame
from onnx2c.kernels.dsp.winograd.plan import POSITIONS, Plan
from onnx2c.kernels.dsp.winograd.products import multiply_tile
from onnx2c.kernels.dsp.winograd.transforms import transform_input
from onnx2c.kernels.dsp.wrapper import Weights, those_that_fit, wrap
from onnx2c.kernels.kernel import Kernel

FILTER_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
TILES = (4, 2), (3, 2), (2, 4)  # squares by channels
UNROLLS = 8, 16
MIN_CHANNELS = 8  # with fewer, the transforms cost more than they save


def kernels(layer: Conv, requantization: Requantization) -> Iterator[Kernel]:
    is_plain_3x3 = all((axis.taps, axis.stride, axis.dilation) == (3, 1, 1) for axis in (layer.rows, layer.columns))
    if not is_plain_3x3 or min(layer.channels, layer.out_channels) < MIN_CHANNELS or 4 * layer.sum_bound() >= 2**31:
        return
    width, out_width, before = upper(layer.source.shape[2]), upper(layer.result.shape[2]), upper(layer.columns.before)
    scaling = Scaling.of(requantization)
    plans = [
        Plan(width, out_width, before, layer.channels, layer.out_channels, layer.padding, scaling, *tile, unroll)
        for tile, unroll in product(TILES, UNROLLS)
        if 2 * tile[0] <= out_width
    ]
    yield from those_that_fit(partial(_kernel, layer, requantization), plans)


def _kernel(layer: Conv, requantization: Requantization, plan: Plan) -> Kernel:
    blocks = -(-plan.out_channels // plan.block_channels)
    kernel = wrap(
        f"winograd {plan.squares}x{plan.block_channels}",
        layer,
        {2: _function(plan)},
        code_key=plan,
        weights=Weights(blocks * plan.block_bytes, partial(_pack, layer, requantization, plan)),
        scratch_bytes=POSITIONS * (plan.position_bytes + 4 * plan.sums),
    )
    return replace(kernel, needs_flash_budget=True)


def _pack(layer: Conv, requantization: Requantization, plan: Plan) -> Array:
    channels = block_channels(plan.out_channels, plan.block_channels)
    filters = np.einsum("ir,js,orsc->oijc", FILTER_TRANSFORM, FILTER_TRANSFORM, layer.weights.astype(np.int64))
    halves = in_pairs(filters) % 2**16
    words = np.moveaxis((halves[..., 0] + (halves[..., 1] << 16))[channels], 1, -1).reshape(len(channels), -1)
    return np.concatenate([words, layer.bias[channels], requantization.multipliers[channels]], axis=1).astype(np.uint32)


@lru_cache(maxsize=64)
def _function(plan: Plan) -> Function:
    code = Function(frame.SIZE)
    for register, slot in ("r1", frame.OUT), ("r2", frame.WEIGHTS), ("r3", frame.PATCH):
        code.store(register, slot)
    code.load("r1", code.stack_bytes)  # the fifth argument: count
    lone_row = code.label()
    code("ldm r0, {r4-r6}", "mov r7, r6", "subs r1, r1, #1", f"beq {lone_row}f", "ldr r7, [r0, #20]")
    code.set("r1", plan.out_width * plan.out_channels)
    code.place(lone_row)
    code.set("r2", plan.scaling.rounding)
    slots = [frame.SECOND_ROW, frame.ROUNDING, *frame.ROWS]
    for register, slot in zip(["r1", "r2", "r4", "r5", "r6", "r7"], slots, strict=True):
        code.store(register, slot)

    multiply = multiply_tile(plan)
    transform = cache(partial(transform_input, plan))
    tile_width, done = 2 * plan.squares, 0
    for squares, firsts in _runs(plan):
        code.add_to_slot(frame.OUT, (firsts[0] - done) * plan.out_channels, "r0")
        code.set("r0", (firsts[0] - plan.before) * plan.channels)
        code.store("r0", frame.COLUMN)
        with code.repeat_in_slot(len(firsts), frame.TILES, "r0"):
            for square, inside in enumerate(squares):
                code.load(PATCH, frame.PATCH)
                code.add(PATCH, 4 * square)
                code.call(transform(inside))
            code.call(multiply)
        done = firsts[-1] + tile_width
    code.leave()
    return code


def _runs(plan: Plan) -> Iterator[tuple[list[tuple[bool, ...]], list[int]]]:
    """Runs of equal tiles: which columns of each square are inside the row, and each tile's first pixel."""

    def squares(first: int) -> list[tuple[bool, ...]]:
        starts = range(first - plan.before, first - plan.before + 2 * plan.squares, 2)
        return [tuple(0 <= start + column < plan.width for column in range(4)) for start in starts]

    tile_width = 2 * plan.squares
    last = plan.out_width - tile_width
    for kind, run in groupby(range(0, last + 1, tile_width), key=squares):
        yield kind, list(run)
    if plan.out_width % tile_width:  # it overlaps the tile before
        yield squares(last), [last]
