"""From inputs to the 16 positions, and from their products to outputs."""

from __future__ import annotations

from functools import partial

from onnx2c.kernels.dsp.assembly import Code, registers_except
from onnx2c.kernels.dsp.block import Block, Value, scheduled
from onnx2c.kernels.dsp.multiply import WEIGHTS
from onnx2c.kernels.dsp.patch import COUNTER, PATCH, Strip, along_strips, strip_words
from onnx2c.kernels.dsp.winograd import frame
from onnx2c.kernels.dsp.winograd.plan import POSITIONS, Plan

INPUT_TRANSFORM = ("ssub16", 0, 2), ("sadd16", 1, 2), ("ssub16", 2, 1), ("ssub16", 1, 3)


def transform_input(plan: Plan, inside: tuple[bool, ...]) -> Code:
    """Fill in one square of the patch, from PATCH on, and move frame.COLUMN to the next."""
    sources, padding = ("r1", "r2"), "r11"
    spare = registers_except(PATCH, *sources, padding, COUNTER, "lr")
    strips = [Strip(0, column * plan.channels, range(plan.channels * inside[column])) for column in range(4)]
    step_bytes = 4 * plan.squares
    code = Code("transform")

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
        code.set(padding, plan.padding % 2**16 * 0x10001)
    for operation, *rows in INPUT_TRANSFORM:
        with scheduled(code, spare) as block:
            column = block.slot(frame.COLUMN)
            for source, row in zip(sources, rows, strict=True):
                block.compute("add", block.slot(frame.ROWS[row]), column, into=source)
        ahead = along_strips(code, plan.channels, 1, partial(transform, operation), step_bytes, sources)
        code.add(PATCH, ahead + 3 * plan.position_bytes)
    code.add_to_slot(frame.COLUMN, 2 * plan.channels, "r1")
    code("bx lr")
    return code


def transform_output(code: Code, plan: Plan) -> None:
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
            rounding = block.slot(frame.ROUNDING)
            for row in 1, 0:
                total = block.compute("add", bias, totals[row], suffix="asr #2")
                result = plan.scaling.apply(block, total, multiplier, rounding)
                block.store(result, out_rows[row], column * plan.out_channels + channel, "strb")

    code.load(out_rows[0], frame.OUT)
    code.load(out_rows[1], frame.SECOND_ROW)
    code(f"add {out_rows[1]}, {out_rows[1]}, {out_rows[0]}")
    code.set_sum("r2", out_rows[0], plan.block_channels)
    code.store("r2", frame.OUT)
    with code.repeat_in_slot(plan.squares, frame.COUNTER, counter):
        with scheduled(code, registers_except(PATCH, WEIGHTS, *out_rows)) as block:
            for channel in range(plan.block_channels):
                finish(block, channel)
        code.add(PATCH, 4 * plan.block_channels)
        for row in out_rows:
            code.add(row, 2 * plan.out_channels)
