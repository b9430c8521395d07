"""Depthwise convolutions: a tile slides along the row, and each input that it loads meets up to three weights.

A tile is up to five pixels of one channel, or where a row has one pixel, up to five channels of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.geometry import FixedConv, Span, groups_of, padded, words
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.routine import Pointer
from onnx2c.kernels.scalar.cores import MULTIPLIER, TEMPORARY, Core

_STREAM, _ROWS, _INPUT, _ROW = "r0", "r1", "r2", "r7"
_POSITION = "r12"  # of the tile's first input, in bytes from the start of a row
_WEIGHTS = ("r4", "r5", "r6")
_SUMS = ("r8", "r9", "r10", "r11", "lr")

_MOST_ROW_TAPS = 32  # as far as a load reaches into `rows` in Thumb-1
_MOST_UNROLLED_PRODUCTS = 640


def kernels(conv: FixedConv, core: type[Core]) -> Iterator[Kernel]:
    if conv.layer.rows.taps > _MOST_ROW_TAPS:
        return
    tiles = [(1, 4), (1, 1)] if conv.out_width == 1 else [(pixels, 1) for pixels in (5, 4, 3, 2)]
    for pixels, channels in tiles:
        products = sum(span.pixels for span in conv.spans(pixels)) * channels * conv.depth
        if pixels <= conv.out_width and products <= _MOST_UNROLLED_PRODUCTS:
            yield _kernel(conv, core, pixels, channels)


def _kernel(conv: FixedConv, core: type[Core], pixels: int, channels: int) -> Kernel:
    layer, code = conv.layer, _routine(conv, core, pixels, channels)

    def write(unit: Unit) -> str:
        return f"{code.define(unit)}({unit.constant('weights', _pack(code, channels))}, rows, out);\n"

    return Kernel(
        name=f"scalar depthwise {pixels}x{channels}",
        write=write,
        cycles=lambda count: count * (code.executed + 20) * core.cycles_per_instruction,
        code_bytes=code.code_bytes + 20,
        weight_bytes=layer.channels * (conv.depth + 11),
        stack_bytes=code.stack_bytes + 32,
        requires=core.requires,
    )


def _pack(code: Core, channels: int) -> Array:
    """For each tile's channels: their biases and multipliers, then the weights as [row tap][channel][column tap]."""
    layer = code.conv.layer
    scales = np.hstack([words(layer.bias[:, None]), code.multipliers()])
    groups = (slice(first, first + channels) for first in range(0, layer.channels, channels))
    return np.concatenate([np.append(scales[g], padded(layer.weights[g].swapaxes(0, 1).ravel(), 4)) for g in groups])


def _routine(conv: FixedConv, core: type[Core], pixels: int, channels: int) -> Core:
    code = core("depthwise", "const int8_t *stream, const int8_t *const *rows, int8_t *out", conv)
    pixel_bytes, stride = conv.layer.channels, conv.layer.columns.stride
    out, groups_left, tiles_left = (code.slot() for _ in range(3))
    code(f"str r2, {out}")
    code.set(TEMPORARY, -conv.before * pixel_bytes)
    code(f"mov {_POSITION}, {TEMPORARY}")
    for size, groups in groups_of(channels, conv.layer.channels):
        with code.repeat(groups, groups_left, TEMPORARY):
            for span in conv.spans(pixels):
                with code.repeat(span.tiles, tiles_left, TEMPORARY):
                    sums = [_SUMS[first : first + span.pixels] for first in range(0, size * span.pixels, span.pixels)]
                    _accumulate(code, span, sums)
                    _finish(code, sums, out)
                    code.add(_POSITION, span.pixels * stride * pixel_bytes, TEMPORARY)
            code.add(_POSITION, size - conv.out_width * stride * pixel_bytes, TEMPORARY)
            code.add(_ROW, size - conv.out_width * pixel_bytes, TEMPORARY)
            code(f"str {_ROW}, {out}")
            code.add(_STREAM, 8 * size + -(-size * conv.depth // 4) * 4, TEMPORARY)
    return code


def _accumulate(code: Core, span: Span, sums: list[tuple[str, ...]]) -> None:
    """`sums` names the tile's registers by channel, then pixel."""
    layer, stream = code.conv.layer, Pointer(code, _STREAM)
    for channel, totals in enumerate(sums):
        code(f"ldr {TEMPORARY}, [{_STREAM}, #{8 * channel}]", *(f"mov {total}, {TEMPORARY}" for total in totals))
    next_weight = 8 * len(sums)
    for row_tap in range(layer.rows.taps):
        code(f"ldr {_ROW}, [{_ROWS}, #{4 * row_tap}]", f"add {_ROW}, {_POSITION}")
        row = Pointer(code, _ROW)
        for channel, totals in enumerate(sums):
            for first_tap in range(0, layer.columns.taps, len(_WEIGHTS)):
                weights = dict(zip(range(first_tap, layer.columns.taps), _WEIGHTS, strict=False))
                for weight in weights.values():
                    code.load_signed(weight, stream, next_weight)
                    next_weight += 1
                _slide(code, span, row, channel, weights, totals)
    stream.move_to(0, TEMPORARY)


def _slide(code: Core, span: Span, row: Pointer, channel: int, weights: dict[int, str], sums: tuple[str, ...]) -> None:
    """Multiply some taps of one row, whose weights are in registers, by all the inputs that they meet."""
    layer = code.conv.layer
    readers = defaultdict(list)
    for pixel, total in enumerate(sums):
        for tap, weight in weights.items():
            readers[pixel * layer.columns.stride + tap * layer.columns.dilation].append((total, weight))
    for column, products in sorted(readers.items()):
        if column in span.inside:
            code.load_signed(_INPUT, row, column * layer.channels + channel)
        else:
            code.set(_INPUT, layer.padding)
        for done, (total, weight) in enumerate(products, 1):
            code.multiply_add(total, _INPUT, weight, spare=_INPUT if done == len(products) else TEMPORARY)


def _finish(code: Core, sums: list[tuple[str, ...]], out_slot: str) -> None:
    """Store the tile. The next one's address is left in the slot, and in `_ROW`."""
    pixel_bytes, out = code.conv.layer.channels, Pointer(code, _ROW)
    code(f"ldr {_ROW}, {out_slot}")
    for channel, totals in enumerate(sums):
        code(f"ldr {MULTIPLIER}, [{_STREAM}, #{8 * channel + 4}]")
        code.take_multiplier()
        for pixel, total in enumerate(totals):
            code.requantize(total)
            code.store(out, pixel * pixel_bytes + channel)
    out.move_to(len(sums[0]) * pixel_bytes, TEMPORARY)
    code(f"str {_ROW}, {out_slot}")
