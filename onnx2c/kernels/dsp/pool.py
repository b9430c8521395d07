"""Pooling and sums over the image, four channels at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial, reduce

from onnx2c.ir.dims import at_most, upper
from onnx2c.ir.layers import ChannelSum, Pool, Requantization
from onnx2c.kernels.dsp import sweep
from onnx2c.kernels.dsp.assembly import Function, Unfit, registers_except
from onnx2c.kernels.dsp.block import Block, Operand, Value, scheduled
from onnx2c.kernels.dsp.requantize import Scaling
from onnx2c.kernels.dsp.sweep import Pass, Sweep
from onnx2c.kernels.dsp.wrapper import those_that_fit, wrap
from onnx2c.kernels.kernel import Kernel

MAX_TERMS = 256  # that many int8 add up within an int16
SUM_UNROLL = 8


def kernels(layer: Pool) -> Iterator[Kernel]:
    widths = [pixels for pixels in (1, 2, 4) if pixels <= upper(layer.result.shape[2])]
    if not layer.is_mean:
        yield from those_that_fit(partial(_maximum, layer), widths)
    elif layer.requantization and not _has_padding_rows(layer):
        yield from those_that_fit(partial(_mean, layer, layer.requantization), widths)


def _has_padding_rows(layer: Pool) -> bool:
    end = (layer.result.shape[1] - 1) * layer.rows.stride + layer.rows.span
    return layer.rows.before != 0 or not at_most(end, layer.source.shape[1])


def _window(tile: Pass, pixel: int) -> Iterator[Value]:
    return (tile.input(row, offset) for row in tile.sweep.input_rows for _, offset in tile.reads[pixel])


def _maximum(layer: Pool, pixels: int) -> Kernel:
    def body(tile: Pass) -> None:
        for pixel in range(len(tile.reads)):
            tile.output(reduce(tile.block.maximum, _window(tile, pixel)), pixel, mnemonic="str")

    plan = Sweep.of(layer, pixels, lanes=4)
    functions = {1: sweep.function(plan, body, [])}
    fills = _has_padding_rows(layer)
    return wrap(f"maximum {pixels}x4", layer, functions, code_key=plan, taps=plan.row_taps, fills_missing_rows=fills)


def _mean(layer: Pool, requantization: Requantization, pixels: int) -> Kernel:
    plan, scaling = Sweep.of(layer, pixels, lanes=4), Scaling.of(requantization)

    def bias_and_multiplier(columns: int) -> tuple[int, int]:
        divisor = plan.row_taps * (layer.columns.taps if layer.counts_padding else columns)
        return -layer.zero_point * plan.row_taps * columns, int(requantization.multipliers[divisor - 1])

    def body(tile: Pass) -> None:
        for pixel, taps in enumerate(tile.reads):
            words = _window(tile, pixel)
            first = next(words)
            halves = _add_words(tile.block, [tile.block.widen(first, odd) for odd in (0, 1)], words)
            bias, multiplier, rounding = map(tile.constant, (*bias_and_multiplier(len(taps)), scaling.rounding))
            for lane in range(4):
                total = _add_lane(tile.block, bias, halves, lane)
                tile.output(scaling.apply(tile.block, total, multiplier, rounding), pixel, lane)

    counts = sorted({len(plan.inside(pixel)) for pixel in range(plan.out_width)})
    constants = [scaling.rounding, *(value for columns in counts for value in bias_and_multiplier(columns))]
    return wrap(f"mean {pixels}x4", layer, {1: sweep.function(plan, body, constants)}, code_key=None)


def _add_words(block: Block, halves: list[Operand], words: Iterable[Value]) -> list[Operand]:
    """Add to the int16 sums of the even and of the odd bytes."""
    for word in words:
        for odd, half in enumerate(halves):
            into = half if isinstance(half, str) else None
            total = block.compute("sxtab16", half, word, suffix="ror #8" * odd, into=into)
            halves[odd] = into or total
    return halves


def _add_lane(block: Block, total: Operand, halves: list[Operand], lane: int) -> Value:
    return block.compute("sxtah", total, halves[lane % 2], suffix="ror #16" * (lane // 2))


def channel_sums(layer: ChannelSum) -> Iterator[Kernel]:
    return those_that_fit(_channel_sum, [layer])


def _channel_sum(layer: ChannelSum) -> Kernel:
    width, channels = upper(layer.source.shape[2]), layer.channels
    if width > MAX_TERMS or channels < 4:
        raise Unfit
    source, out, even, odd, columns_left, quads_left = "r0", "r1", "r8", "r9", "r10", "r11"
    spare = registers_except(source, out, even, odd, columns_left, quads_left)
    code = Function()

    def add_columns(count: int) -> None:
        with scheduled(code, spare) as block:
            _add_words(block, [even, odd], (block.load(source, column * channels) for column in range(count)))
        code.add(source, count * channels)

    def add_quad(lanes: range) -> None:
        code.set(even, 0)
        code.set(odd, 0)
        code.unrolled(width, SUM_UNROLL, columns_left, add_columns)
        with scheduled(code, spare) as block:
            for index, lane in enumerate(lanes):
                block.store(_add_lane(block, block.load(out, 4 * index), [even, odd], lane), out, 4 * index)

    code(f"ldr {source}, [r0, #0]")
    with code.repeat(channels // 4, quads_left):
        add_quad(range(4))
        code.add(source, 4 - width * channels)
        code.add(out, 16)
    if rest := channels % 4:
        code.add(source, rest - 4)
        add_quad(range(4 - rest, 4))
    code.leave()
    return wrap("sum", layer, {1: code}, code_key=("sum", width, channels))
