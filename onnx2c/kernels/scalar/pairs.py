"""Multiply two or four patches by every filter, two pixels to a multiplication.

A word holds two pixels' inputs as `a + 65536 * b`. Times two weights and summed, it holds two sums of 16 bits. Their
words add up to `both`, and their rounded top halves to `second`, so the first pixel's sum is `both - 65536 * second`.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.geometry import FixedConv, groups_of, padded, words
from onnx2c.kernels.routine import LOW_REGISTERS, Pointer
from onnx2c.kernels.scalar.cores import MULTIPLIER, TEMPORARY, VALUE, Core


class _Sums(NamedTuple):
    both: str
    second: str


_STREAM, _PATCHES, _WEIGHT, _HALF, _END, _CHANNEL = "r0", "r1", "r6", "r11", "r12", "lr"
_INPUTS = ("r2", "r3", "r4", "r5")
_SUMS = (_Sums("r8", "r7"), _Sums("r9", "r10"))


def is_exact(conv: FixedConv) -> bool:
    """Whether every two products fit in 16 bits, which only two weights of -128 in a row prevent."""
    magnitudes = np.abs(padded(conv.filters(), 2).astype(np.int32))
    return bool((magnitudes[:, ::2] + magnitudes[:, 1::2] < 256).all())


def patch_bytes(conv: FixedConv, pixels: int) -> int:
    """The patches are [depth, rounded up to even][pixels / 2] words."""
    return 2 * pixels * (conv.depth + conv.depth % 2)


def pack(code: Core) -> Array:
    """Bias, weights, any offset, and multiplier of each channel, from the last to the first."""
    conv = code.conv
    parts = [words(conv.layer.bias[:, None]), padded(conv.filters(), 4), code.offsets(), code.multipliers()]
    return np.hstack(parts)[::-1]


def routine(conv: FixedConv, core: type[Core], pixels: int) -> Core:
    code = core("pairs", "const int8_t *stream, const int32_t *patches, int8_t *const *outs", conv)
    sums = _SUMS[: pixels // 2]
    patches, outs = code.slot(), [code.slot() for _ in range(pixels)]
    code(f"str {_PATCHES}, {patches}")
    for out in outs:  # less one, as the channel counts down to 1
        code(f"ldm r2!, {{{TEMPORARY}}}", f"subs {TEMPORARY}, #1", f"str {TEMPORARY}, {out}")
    input_sums = [] if conv.offsets is None else [code.slot() for _ in range(pixels)]
    if input_sums:
        _sum_inputs(code, input_sums)
    for register, value in ((_HALF, 0x8000), (_CHANNEL, conv.layer.out_channels)):
        code.set(TEMPORARY, value)
        code(f"mov {register}, {TEMPORARY}")
    with code.while_unequal(conv.layer.out_channels):
        code(f"ldr {_PATCHES}, {patches}")
        _start_sums(code, sums)
        _accumulate(code, sums)
        if input_sums:
            _add_offsets(code, sums, input_sums)
        _finish(code, sums, outs)
    return code


def _sum_inputs(code: Core, slots: list[str]) -> None:
    """For each word's pixels: what `both` and `second` would be if every weight were 1."""
    totals, (word, low) = ("r4", "r5", "r6", "r7")[: len(slots)], _INPUTS[:2]
    code(*(f"movs {total}, #0" for total in totals))
    with code.until(_PATCHES, _END, code.conv.depth, 2 * len(slots), TEMPORARY):
        for both, second in zip(totals[::2], totals[1::2], strict=True):
            code(f"ldm {_PATCHES}!, {{{word}}}", f"add {both}, {word}", f"sxth {low}, {word}")
            code(f"subs {word}, {word}, {low}", f"asrs {word}, {word}, #16", f"add {second}, {word}")
    code(*(f"str {total}, {slot}" for total, slot in zip(totals, slots, strict=True)))


def _add_offsets(code: Core, sums: tuple[_Sums, ...], slots: list[str]) -> None:
    code(f"ldm {_STREAM}!, {{{VALUE}}}")
    for total, slot in zip((total for pair in sums for total in pair), slots, strict=True):
        code(f"ldr {TEMPORARY}, {slot}")
        code.multiply_add(total, TEMPORARY, VALUE, spare=TEMPORARY)


def _steps(conv: FixedConv) -> int:
    return -(-conv.depth // 2)


def _rounds_by_carry(code: Core, pair: _Sums) -> bool:
    """Otherwise each step adds `_HALF`, which `both` must be rid of."""
    return not code.thumb2 and pair.second in LOW_REGISTERS


def _start_sums(code: Core, sums: tuple[_Sums, ...]) -> None:
    bias = sums[0].second
    code(f"ldm {_STREAM}!, {{{bias}}}")
    if code.thumb2:
        code(f"add {sums[0].both}, {bias}, {bias}, lsl #16")
        code.add(sums[0].both, -0x8000 * _steps(code.conv))
    else:
        code(f"lsls {VALUE}, {bias}, #16", f"add {VALUE}, {bias}", f"mov {sums[0].both}, {VALUE}")
    for pair in sums[1:]:
        code(f"mov {pair.second}, {bias}", f"mov {pair.both}, {sums[0].both}")
        if not code.thumb2:
            code.add(pair.both, -0x8000 * _steps(code.conv), TEMPORARY)


def _accumulate(code: Core, sums: tuple[_Sums, ...]) -> None:
    stream, steps = Pointer(code, _STREAM), _steps(code.conv)
    unrolled = steps if steps <= 16 else min(range(16, 7, -1), key=lambda size: steps % size)
    for size, trips in groups_of(unrolled, steps):
        with code.until(_STREAM, _END, trips, 2 * size, TEMPORARY):
            for step in range(size):
                _step(code, sums, stream, 2 * step)
            stream.restart_at(2 * size)
    code.add(_STREAM, 2 * (steps % 2))


def _step(code: Core, sums: tuple[_Sums, ...], stream: Pointer, offset: int) -> None:
    """Two weights."""
    firsts, seconds = _INPUTS[: len(sums)], _INPUTS[len(sums) : 2 * len(sums)]
    code(f"ldm {_PATCHES}!, {{{', '.join(firsts + seconds)}}}")
    code.load_signed(_WEIGHT, stream, offset)
    for word in firsts:
        code(f"mla {word}, {word}, {_WEIGHT}, {_HALF}" if code.thumb2 else f"muls {word}, {_WEIGHT}")
    code.load_signed(_WEIGHT, stream, offset + 1)
    for pair, word, next_input in zip(sums, firsts, seconds, strict=True):
        code.multiply_add(word, next_input, _WEIGHT, spare=next_input)
        if code.thumb2:
            code(f"add {pair.both}, {word}", f"add {pair.second}, {pair.second}, {word}, asr #16")
        elif _rounds_by_carry(code, pair):
            code(f"add {pair.both}, {word}", f"asrs {word}, {word}, #16", f"adcs {pair.second}, {word}")
        else:
            code(f"add {word}, {_HALF}")
            code(f"add {pair.both}, {word}", f"asrs {word}, {word}, #16", f"add {pair.second}, {word}")


def _finish(code: Core, sums: tuple[_Sums, ...], outs: list[str]) -> None:
    """Store the channel's results, and count it."""
    channel = _CHANNEL if code.thumb2 else _PATCHES

    def store(total: str, out: str) -> None:
        code.requantize(total)
        code(f"ldr {TEMPORARY}, {out}", f"strb {VALUE}, [{TEMPORARY}, {channel}]")

    code(f"ldm {_STREAM}!, {{{MULTIPLIER}}}")
    code.take_multiplier()
    if not code.thumb2:
        code(f"mov {channel}, {_CHANNEL}")
    for pair, first_out, second_out in zip(sums, outs[::2], outs[1::2], strict=True):
        if code.thumb2:
            code(f"sub {VALUE}, {pair.both}, {pair.second}, lsl #16")
        else:
            code(f"mov {TEMPORARY}, {pair.second}", f"lsls {TEMPORARY}, {TEMPORARY}, #16")
            code(f"mov {VALUE}, {pair.both}", f"subs {VALUE}, {VALUE}, {TEMPORARY}")
        store(VALUE, first_out)
        store(pair.second, second_out)
    code(f"subs {channel}, #1")
    if not code.thumb2:
        code(f"mov {_CHANNEL}, {channel}")
