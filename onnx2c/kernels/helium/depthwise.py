"""Depthwise convolutions, with 8 or 16 channels to a vector.

Helium has no multiply-add of two vectors, so products are summed in 16 bits for as long as they are proved to fit, and
only then widened. The last group of channels overlaps the one before it, so it needs no mask.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.geometry import FixedConv, Span, padded, words
from onnx2c.kernels.helium.vectors import BYTE_REACH, CYCLES_PER_INSTRUCTION, REQUIRES, VECTOR_BYTES, VectorRoutine
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.routine import Pointer

_STREAM, _ROWS, _OUT_ROW, _OUT, _ROW, _POSITION = "r0", "r1", "r2", "r3", "r4", "r5"
_ZERO_POINT, _HALF, _GROUPS_LEFT, _PIXELS_LEFT = "r6", "r7", "r8", "r9"
_INPUTS, _WEIGHTS = "q0", "q1"
# For each vector of 16-bit products: the sums of its bottom halves, and of its top halves.
_SUMS = {8: {"q2": ("q3", "q4")}, 16: {"q2": ("q3", "q4"), "q5": ("q6", "q7")}}

_MOST_UNROLLED_TAPS = 400


def kernels(conv: FixedConv) -> Iterator[Kernel]:
    if len(conv.spans(1)) * conv.depth <= _MOST_UNROLLED_TAPS:
        yield _kernel(conv, lanes=8)
        if conv.layer.channels > 8:
            yield _kernel(conv, lanes=16)


def _kernel(conv: FixedConv, lanes: int) -> Kernel:
    code = _routine(conv, lanes)

    def write(unit: Unit) -> str:
        stream = unit.constant("weights", _pack(conv, lanes))
        return f"{code.define(unit)}({stream}, rows, out);\n"

    return Kernel(
        name=f"helium depthwise, {lanes} channels",
        write=write,
        cycles=lambda count: count * (code.executed + 20) * CYCLES_PER_INSTRUCTION,
        code_bytes=code.code_bytes + 20,
        weight_bytes=len(_first_channels(conv, lanes)) * (4 + _group_bytes(conv, lanes)),
        stack_bytes=code.stack_bytes + 32,
        requires=REQUIRES,
    )


def _first_channels(conv: FixedConv, lanes: int) -> list[int]:
    channels = conv.layer.channels
    return [max(min(first, channels - lanes), 0) for first in range(0, channels, lanes)]


def _group_bytes(conv: FixedConv, lanes: int) -> int:
    return lanes * (conv.depth + 8)


def _pack(conv: FixedConv, lanes: int) -> Array:
    """For each group: its first channel, biases, weights as [tap][channel], multipliers."""
    in_sum_order = np.arange(lanes).reshape(4, 2, -1).transpose(2, 1, 0).ravel()
    weights = padded(conv.layer.weights.reshape(-1, conv.depth).T, lanes)
    bias, multipliers = padded(conv.layer.bias, lanes), padded(conv.requantization.multipliers, lanes)
    parts = []
    for first in _first_channels(conv, lanes):
        parts += [words(np.array([first])), words(bias[first + in_sum_order])]
        parts += [weights[:, first : first + lanes].ravel(), words(multipliers[first + in_sum_order])]
    return np.concatenate(parts)


def _taps_that_widen(conv: FixedConv) -> set[int]:
    """The taps after which the 16-bit sums must be widened, as one more product might not fit."""
    magnitudes = np.abs(conv.layer.weights.reshape(-1, conv.depth).astype(np.int32))
    widening, first = {conv.depth - 1}, 0
    for tap in range(1, conv.depth):
        if magnitudes[:, first : tap + 1].sum(axis=1).max() > 255:
            widening.add(tap - 1)
            first = tap
    return widening


def _routine(conv: FixedConv, lanes: int) -> VectorRoutine:
    code = VectorRoutine("depthwise", "const int8_t *stream, const int8_t *const *rows, int8_t *out")
    code.use_all_vectors()
    layer = conv.layer
    if layer.channels < lanes:
        code.keep_lanes(layer.channels, 128 // lanes, _HALF)
    code.set(_HALF, 0x8000)
    code.set(_ZERO_POINT, conv.requantization.zero_point)
    with code.repeat(len(_first_channels(conv, lanes)), _GROUPS_LEFT):
        code(f"ldr {_POSITION}, [{_STREAM}], #4", f"add {_OUT}, {_OUT_ROW}, {_POSITION}")
        code.add(_POSITION, -conv.before * layer.channels)
        for span in conv.spans(1):
            with code.repeat(span.tiles, _PIXELS_LEFT):
                _accumulate(code, conv, lanes, span)
                _finish(code, conv, lanes)
                code.add(_STREAM, -_group_bytes(conv, lanes))
                code.add(_POSITION, layer.columns.stride * layer.channels)
        code.add(_STREAM, _group_bytes(conv, lanes))
    return code


def _accumulate(code: VectorRoutine, conv: FixedConv, lanes: int, span: Span) -> None:
    layer, sums = conv.layer, _SUMS[lanes]
    load = "vldrb.s16" if lanes == 8 else "vldrb.u8"
    code(*(f"vldrw.u32 {total}, [{_STREAM}], #{VECTOR_BYTES}" for pair in sums.values() for total in pair))
    widening = _taps_that_widen(conv)
    for tap in range(conv.depth):
        row_tap, column_tap = divmod(tap, layer.columns.taps)
        if column_tap == 0:
            code(f"ldr {_ROW}, [{_ROWS}, #{4 * row_tap}]", f"add {_ROW}, {_POSITION}")
            row = Pointer(code, _ROW)
        if (column := column_tap * layer.columns.dilation) in span.inside:
            at = row.reach(column * layer.channels, -BYTE_REACH, BYTE_REACH)
            code.masked(f"{load} {_INPUTS}, [{_ROW}, #{at}]", layer.channels < lanes)
        elif lanes == 8 and layer.padding < 0:
            code(f"vmvn.i16 {_INPUTS}, #{~layer.padding}")
        else:
            code(f"vmov.i{128 // lanes} {_INPUTS}, #{layer.padding & 255}")
        code(f"{load} {_WEIGHTS}, [{_STREAM}], #{lanes}")
        _multiply(code, lanes, starts=tap == 0 or tap - 1 in widening)
        if tap in widening:
            for products, (bottoms, tops) in sums.items():
                code(f"vqdmlah.s32 {tops}, {products}, {_HALF}")  # adds `products >> 16`
                code(f"vmovlb.s16 {products}, {products}", f"vadd.i32 {bottoms}, {bottoms}, {products}")


def _multiply(code: VectorRoutine, lanes: int, starts: bool) -> None:
    """Set the vectors of products, or add to them."""
    instructions = ("vmul.i16",) if lanes == 8 else ("vmullb.s8", "vmullt.s8")
    for instruction, products in zip(instructions, _SUMS[lanes], strict=True):
        if starts:
            code(f"{instruction} {products}, {_INPUTS}, {_WEIGHTS}")
        else:
            if instruction == "vmullt.s8":  # no vector was free for the bottom products, which took the weights'
                code(f"vldrb.u8 {_WEIGHTS}, [{_STREAM}, #{-lanes}]")
            code(f"{instruction} {_WEIGHTS}, {_INPUTS}, {_WEIGHTS}", f"vadd.i16 {products}, {products}, {_WEIGHTS}")


def _finish(code: VectorRoutine, conv: FixedConv, lanes: int) -> None:
    scale, result = conv.requantization, _INPUTS
    for byte_half, (halfwords, pair) in zip("bt", _SUMS[lanes].items(), strict=False):
        for half, total in zip("bt", pair, strict=True):
            code(f"vldrw.u32 {_WEIGHTS}, [{_STREAM}], #{VECTOR_BYTES}")
            code.scale(total, _WEIGHTS, scale.left)
            code.narrow(halfwords, total, scale.shift, half)
        code.to_bytes(result, halfwords, _ZERO_POINT, byte_half)
    code.clamp(result, conv.layer, spare=_WEIGHTS)
    code.advancing(f"vstrb.{128 // lanes} {result}", _OUT, conv.layer.channels, conv.layer.channels < lanes)
