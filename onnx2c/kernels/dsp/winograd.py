"""3x3 convolutions by Winograd's F(2x2, 3x3): 16 multiplications for a square of 2x2 outputs, in place of 36.

A square's 4x4 inputs and the filters are each transformed to 16 *positions*. Every position is a matrix product over
the channels, and the outputs are sums and differences of the 16 results. The filter transform is doubled along both
axes, which keeps it in integers: the outputs are exactly four times the sums. Its int16 take 3.6 times the flash.

The patch is [position][pair of channels][square], and the products follow it in scratch. A block of output channels
has the weights [position][pair of channels][channel], then its biases, then its multipliers.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import groupby, product

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import Conv, Requantization
from onnx2c.kernels.dsp.assembly import Code, Function, registers_except
from onnx2c.kernels.dsp.block import Block, Operand, Value, scheduled
from onnx2c.kernels.dsp.multiply import block_channels
from onnx2c.kernels.dsp.patch import COUNTER, PATCH, Strip, along_strips, in_pairs, strip_words
from onnx2c.kernels.dsp.requantize import Scaling
from onnx2c.kernels.dsp.wrapper import Weights, those_that_fit, wrap
from onnx2c.kernels.kernel import Kernel

FILTER_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]])
INPUT_TRANSFORM = ("ssub16", 0, 2), ("sadd16", 1, 2), ("ssub16", 2, 1), ("ssub16", 1, 3)
POSITIONS = 16
TILES = (4, 2), (3, 2), (2, 4)  # squares by channels
UNROLLS = 8, 16
MIN_CHANNELS = 8  # with fewer, the transforms cost more than they save

WEIGHTS = "r1"
FREE = registers_except(PATCH, WEIGHTS)
(
    OUT_SLOT,
    SECOND_ROW_SLOT,  # the distance to it; 0 in a band of one row, where the first row then overwrites it
    WEIGHTS_SLOT,
    WEIGHTS_LIMIT_SLOT,
    PATCH_SLOT,
    PRODUCTS_SLOT,
    PRODUCTS_LIMIT_SLOT,
    ROUNDING_SLOT,
    COLUMN_SLOT,
    TILES_SLOT,
    COUNTER_SLOT,
    RETURN_SLOT,
    *ROW_SLOTS,
) = range(0, 64, 4)
FRAME_BYTES = 64


@dataclass(frozen=True)
class Plan:
    width: int
    out_width: int
    before: int
    channels: int
    out_channels: int
    padding: int
    scaling: Scaling
    squares: int
    block_channels: int
    unroll: int

    @property
    def steps(self) -> int:
        return (self.channels + 1) // 2

    @property
    def sums(self) -> int:
        return self.squares * self.block_channels

    @property
    def position_bytes(self) -> int:
        return 4 * self.steps * self.squares

    @property
    def block_bytes(self) -> int:
        return 4 * self.block_channels * (POSITIONS * self.steps + 2)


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
    code = Function(FRAME_BYTES)
    for register, slot in ("r1", OUT_SLOT), ("r2", WEIGHTS_SLOT), ("r3", PATCH_SLOT):
        code.store(register, slot)
    code.load("r1", code.stack_bytes)  # the fifth argument: count
    code.emit("ldm r0, {r4-r6}", "mov r7, r6", "subs r1, r1, #1", "beq 9f", "ldr r7, [r0, #20]")
    code.move("r1", plan.out_width * plan.out_channels)
    code.label(9)
    code.move("r2", plan.scaling.rounding)
    slots = [SECOND_ROW_SLOT, ROUNDING_SLOT, *ROW_SLOTS]
    for register, slot in zip(["r1", "r2", "r4", "r5", "r6", "r7"], slots, strict=True):
        code.store(register, slot)

    multiply = _multiply(plan)
    transforms: dict[tuple[bool, ...], tuple[str, Code]] = {}
    tile_width, done = 2 * plan.squares, 0
    for squares, firsts in _runs(plan):
        code.add_to_slot(OUT_SLOT, (firsts[0] - done) * plan.out_channels, "r0")
        code.move("r0", (firsts[0] - plan.before) * plan.channels)
        code.store("r0", COLUMN_SLOT)
        with code.loop(len(firsts), "r0", TILES_SLOT):
            for square, inside in enumerate(squares):
                if inside not in transforms:
                    transforms[inside] = f".L$name_transform{len(transforms)}", _transform_input(plan, inside)
                code.load(PATCH, PATCH_SLOT)
                code.add(PATCH, 4 * square)
                code.call(*transforms[inside])
            code.call(".L$name_multiply", multiply)
        done = firsts[-1] + tile_width
    code.leave()
    for label, routine in (*transforms.values(), (".L$name_multiply", multiply)):
        code.place(label, routine)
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


def _transform_input(plan: Plan, inside: tuple[bool, ...]) -> Code:
    """Fill in one square of the patch, from PATCH on, and move COLUMN_SLOT to the next."""
    sources, padding = ("r1", "r2"), "r11"
    spare = registers_except(PATCH, *sources, padding, COUNTER, "lr")
    strips = [Strip(0, column * plan.channels, range(plan.channels * inside[column])) for column in range(4)]
    step_bytes = 4 * plan.squares
    code = Code()

    def transform(row_operation: str, pairs: list[range]) -> None:
        with scheduled(code, spare) as block:
            columns: dict[int, list[Value]] = {}
            for position, (operation, *operands) in enumerate(INPUT_TRANSFORM):
                for column in operands:
                    if column not in columns:
                        words = (strip_words(block, source, strips[column], pairs, padding) for source in sources)
                        columns[column] = [block.compute(row_operation, *two) for two in zip(*words, strict=True)]
                for step, two in enumerate(zip(*(columns[column] for column in operands), strict=True)):
                    block.store(
                        block.compute(operation, *two), PATCH, position * plan.position_bytes + step * step_bytes
                    )

    if not all(inside):
        code.move(padding, plan.padding % 2**16 * 0x10001)
    for operation, *rows in INPUT_TRANSFORM:
        with scheduled(code, spare) as block:
            column = block.slot(COLUMN_SLOT)
            for source, row in zip(sources, rows, strict=True):
                block.compute("add", block.slot(ROW_SLOTS[row]), column, into=source)
        ahead = along_strips(code, plan.channels, 1, partial(transform, operation), step_bytes, sources)
        code.add(PATCH, ahead + 3 * plan.position_bytes)
    code.add_to_slot(COLUMN_SLOT, 2 * plan.channels, "r1")
    code.emit("bx lr")
    return code


def _multiply(plan: Plan) -> Code:
    """Compute all channels of a tile from its patch, and leave OUT_SLOT at the pixel after it."""
    code = Code()
    blocks, odd_channels = divmod(plan.out_channels, plan.block_channels)

    def step_back() -> None:
        code.add_to_slot(OUT_SLOT, odd_channels - plan.block_channels, "r2")

    code.store("lr", RETURN_SLOT)
    code.load(WEIGHTS, WEIGHTS_SLOT)
    code.add("r2", blocks * plan.block_bytes, WEIGHTS)
    code.store("r2", WEIGHTS_LIMIT_SLOT)
    with code.while_lower(blocks, step_back if odd_channels else None):
        code.load(PATCH, PATCH_SLOT)
        code.add("r2", POSITIONS * plan.position_bytes, PATCH)
        code.store("r2", PRODUCTS_SLOT)
        code.add("r2", 4 * POSITIONS * plan.sums)
        code.store("r2", PRODUCTS_LIMIT_SLOT)
        with code.while_lower(POSITIONS):
            _multiply_position(code, plan)
        _transform_output(code, plan)  # PATCH has arrived at the products
        code.add(WEIGHTS, 8 * plan.block_channels)
        code.read_flash(plan.block_bytes)
        code.load("r2", WEIGHTS_LIMIT_SLOT)
        code.emit(f"cmp {WEIGHTS}, r2")
    code.add_to_slot(OUT_SLOT, (2 * plan.squares - 1) * plan.out_channels, "r2")
    code.load("pc", RETURN_SLOT)
    return code


def _multiply_position(code: Code, plan: Plan) -> None:
    places = list(product(range(plan.squares), range(plan.block_channels)))
    passes = plan.steps // plan.unroll if plan.steps > plan.unroll else 0
    rest = plan.steps - passes * plan.unroll
    sums: dict[tuple[int, int], Operand] = dict(zip(places, FREE[-plan.sums :], strict=True)) if passes else {}
    spare = [register for register in FREE if register not in sums.values()]

    def add_steps(block: Block, count: int) -> None:
        for step in range(count):
            inputs = [block.load(PATCH, 4 * (step * plan.squares + square)) for square in range(plan.squares)]
            weights = [block.load(WEIGHTS, 4 * (step * plan.block_channels + at)) for at in range(plan.block_channels)]
            # The longer side of the tile streams past the shorter, which stays in registers.
            for place in sorted(places, key=lambda place: place[plan.squares < plan.block_channels]):
                factors = inputs[place[0]], weights[place[1]]
                if place in sums:
                    sums[place] = block.accumulate("smlad", *factors, total=sums[place])
                else:
                    sums[place] = block.compute("smuad", *factors)

    def advance(count: int) -> None:
        code.add(PATCH, 4 * count * plan.squares)
        code.add(WEIGHTS, 4 * count * plan.block_channels)

    if passes:
        code.emit(*(f"mov {total}, #0" for total in sums.values()))
        with code.loop(passes, "r2", COUNTER_SLOT):
            with scheduled(code, spare) as block:
                add_steps(block, plan.unroll)
            advance(plan.unroll)
    with scheduled(code, spare) as block:
        add_steps(block, rest)
        products = block.slot(PRODUCTS_SLOT)
        for index, place in enumerate(places):
            block.store(sums[place], products, 4 * index)
        following = block.compute("add", products, f"#{4 * plan.sums}")
        block.store(following, "sp", PRODUCTS_SLOT)
        block.compare(following, block.slot(PRODUCTS_LIMIT_SLOT))
    advance(rest)


def _transform_output(code: Code, plan: Plan) -> None:
    out_rows, counter = ("r11", "r12"), "lr"

    def combine(block: Block, four: list[Value]) -> list[Value]:
        first = block.compute("add", block.compute("add", four[0], four[1]), four[2])
        return [first, block.compute("sub", block.compute("sub", four[1], four[2]), four[3])]

    def finish(block: Block, channel: int) -> None:
        products = [block.load(PATCH, 4 * (position * plan.sums + channel)) for position in range(POSITIONS)]
        rows = [combine(block, products[start : start + 4]) for start in (0, 4, 8, 12)]
        for column in 0, 1:
            totals = combine(block, [row[column] for row in rows])
            bias, multiplier = (block.load(WEIGHTS, 4 * (channel + at)) for at in (0, plan.block_channels))
            rounding = block.slot(ROUNDING_SLOT)
            for row in 1, 0:
                total = block.compute("add", bias, totals[row], suffix="asr #2")
                result = plan.scaling.apply(block, total, multiplier, rounding)
                block.store(result, out_rows[row], column * plan.out_channels + channel, "strb")

    code.load(out_rows[0], OUT_SLOT)
    code.load(out_rows[1], SECOND_ROW_SLOT)
    code.emit(f"add {out_rows[1]}, {out_rows[1]}, {out_rows[0]}")
    code.add("r2", plan.block_channels, out_rows[0])
    code.store("r2", OUT_SLOT)
    with code.loop(plan.squares, counter, COUNTER_SLOT):
        with scheduled(code, registers_except(PATCH, WEIGHTS, *out_rows)) as block:
            for channel in range(plan.block_channels):
                finish(block, channel)
        code.add(PATCH, 4 * plan.block_channels)
        for row in out_rows:
            code.add(row, 2 * plan.out_channels)
