"""From inputs to the 16 positions, and from their products to outputs."""

from __future__ import annotations

from functools import partial

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Address, Register, Shifted, Value
from onnx2c.ir.dtypes import INT8, INT32
from onnx2c.kernels.gemm.dsp.patch import PatchStrip, along_strips, padding_word, strip_words
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.winograd import layout
from onnx2c.kernels.winograd.layout import POSITIONS, WinogradTile
from onnx2c.target.timing import Timing

_INPUT_TRANSFORM = ("ssub16", 0, 2), ("sadd16", 1, 2), ("ssub16", 2, 1), ("ssub16", 1, 3)


def transform_input(tile: WinogradTile, timing: Timing, inside: tuple[bool, ...]) -> Function:
    """Fill in the square of the patch at layout.SQUARE, and move layout.COLUMN to the next."""
    code, shape, step_bytes = Dsp("transform", (), timing), tile.shape, 4 * tile.squares
    strips = [PatchStrip(0, column * shape.channels, range(shape.channels * inside[column])) for column in range(4)]
    patch, padding = code.load_word(layout.SQUARE), padding_word(code, shape, not all(inside))

    def transform(row_operation: str, sources: list[Register], pairs: list[range]) -> None:
        columns: dict[int, list[Register]] = {}
        for position, (operation, *operands) in enumerate(_INPUT_TRANSFORM):
            for column in operands:
                if column not in columns:
                    words = (strip_words(code, shape, source, strips[column], pairs, padding) for source in sources)
                    columns[column] = [code.compute(row_operation, *two) for two in zip(*words, strict=True)]
            for step, two in enumerate(zip(*(columns[column] for column in operands), strict=True)):
                at = position * tile.position_bytes + step * step_bytes
                code.store(INT32, code.compute(operation, *two), Address(patch, at))

    for operation, *rows in _INPUT_TRANSFORM:
        column = code.load_word(layout.COLUMN)
        sources = [code.operate("add", code.load_word(layout.ROWS[row]), column) for row in rows]
        write = partial(transform, operation, sources)
        code.add(
            patch,
            along_strips(code, INT8, shape.channels, 1, write, patch, step_bytes, sources) + 3 * tile.position_bytes,
        )
    code.add_to_slot(layout.COLUMN, 2 * shape.channels)
    return code.finish()


def transform_output(code: Dsp, tile: WinogradTile, products: Register, biases: Register) -> None:
    filters = tile.shape.filters

    def combine(four: list[Register]) -> list[Register]:
        first = code.operate("add", code.operate("add", four[0], four[1]), four[2])
        return [first, code.operate("sub", code.operate("sub", four[1], four[2]), four[3])]

    def field(name: str, channel: int) -> Value:
        return code.load_word(Address(biases, tile.layout.offset(name, channel) - tile.layout.offset("bias")))

    def finish(channel: int) -> None:
        places = (Address(products, 4 * (position * tile.sums + channel)) for position in range(POSITIONS))
        rows = [combine([code.load_word(next(places)) for _ in range(4)]) for _ in range(4)]
        for column in 0, 1:
            totals = combine([row[column] for row in rows])
            bias, multiplier = field("bias", channel), field("multipliers", channel)
            for row in 1, 0:
                total = code.operate("add", bias, Shifted(totals[row], "asr", 2))
                result = code.requantize(total, [multiplier], tile.shape.scaling)
                code.store(INT8, result, Address(outs[row], column * filters + channel))
            code.forget_constants()

    first = code.load_word(layout.OUT)
    outs = [first, code.operate("add", code.load_word(layout.SECOND_ROW), first)]
    code.store(INT32, code.operate("add", first, tile.channels), layout.OUT)
    with code.repeat(tile.squares, layout.COUNTER):
        for channel in range(tile.channels):
            finish(channel)
        code.add(products, 4 * tile.channels)
        for out in outs:
            code.add(out, 2 * filters)
