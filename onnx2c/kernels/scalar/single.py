"""Multiply one patch of int8 by every filter, eight channels at a time.

Thumb-1 has an immediate offset only for unsigned bytes. So there each weight is stored plus 128, and every sum starts
at -128 times the sum of the patch.
"""

from __future__ import annotations

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.geometry import FixedConv, groups_of, padded, words
from onnx2c.kernels.routine import Pointer
from onnx2c.kernels.scalar.cores import MULTIPLIER, TEMPORARY, VALUE, Core

_STREAM, _PATCH, _INPUT, _WEIGHT, _END = "r0", "r1", "r2", "r3", "r12"
_SUMS = tuple(f"r{number}" for number in range(4, 12))
_OUT = "r7"  # once the sums are on the stack
_UNROLLED = 4  # inputs: their 32 weights are as far as Thumb-1 reaches


def pack(code: Core) -> Array:
    """For each group of channels: its weights as [depth][channel], then each one's offset, bias and multiplier."""
    layer = code.conv.layer
    filters = code.conv.filters() if code.thumb2 else code.conv.filters() ^ np.int8(-128)
    scales = np.hstack([code.offsets(), words(layer.bias[:, None]), code.multipliers()])
    groups = (slice(first, first + len(_SUMS)) for first in range(0, layer.out_channels, len(_SUMS)))
    return np.concatenate([np.append(padded(filters[group].T.ravel(), 4), scales[group]) for group in groups])


def routine(conv: FixedConv, core: type[Core]) -> Core:
    code = core("single", "const int8_t *stream, const int8_t *patch, int8_t *out", conv)
    spilled = [code.slot() for _ in _SUMS]
    patch, out, start, counter = (code.slot() for _ in range(4))
    code(f"str {_PATCH}, {patch}", f"str r2, {out}")
    input_sum = "" if conv.offsets is None else code.slot()
    _find_start(code, start, input_sum)
    for channels, groups in groups_of(len(_SUMS), conv.layer.out_channels):
        sums = _SUMS[:channels]
        with code.repeat(groups, counter, TEMPORARY):
            code(f"ldr {_PATCH}, {patch}", f"ldr {TEMPORARY}, {start}")
            code(*(f"mov {total}, {TEMPORARY}" for total in sums))
            _accumulate(code, sums)
            for total, slot in zip(sums, spilled, strict=False):
                code(f"mov {TEMPORARY}, {total}", f"str {TEMPORARY}, {slot}")
            code(f"ldr {_OUT}, {out}")
            _finish(code, channels, input_sum)
            code(f"str {_OUT}, {out}")
    return code


def _find_start(code: Core, start: str, input_sum: str) -> None:
    """`input_sum` is a slot for the sum of the patch, where the weights have offsets."""
    total = _SUMS[0]
    code(f"movs {total}, #0")
    if input_sum or not code.thumb2:
        patch = Pointer(code, _PATCH)
        for size, trips in groups_of(_UNROLLED, code.conv.depth):
            with code.until(_PATCH, _END, trips, size, TEMPORARY):
                for at in range(size):
                    code.load_signed(_INPUT, patch, at)
                    code(f"subs {total}, {total}, {_INPUT}")
                patch.restart_at(size)
        if input_sum:
            code(f"rsbs {_INPUT}, {total}, #0", f"str {_INPUT}, {input_sum}")
        code(f"movs {total}, #0" if code.thumb2 else f"lsls {total}, {total}, #7")
    code(f"str {total}, {start}")


def _accumulate(code: Core, sums: tuple[str, ...]) -> None:
    patch, load = Pointer(code, _PATCH), "ldrsb" if code.thumb2 else "ldrb"
    for size, trips in groups_of(_UNROLLED, code.conv.depth):
        with code.until(_PATCH, _END, trips, size, TEMPORARY):
            for at in range(size):
                code.load_signed(_INPUT, patch, at)
                for offset, total in enumerate(sums, at * len(sums)):
                    code(f"{load} {_WEIGHT}, [{_STREAM}, #{offset}]")
                    code.multiply_add(total, _WEIGHT, _INPUT, spare=_WEIGHT)
            code.add(_STREAM, size * len(sums))
            patch.restart_at(size)
    code.add(_STREAM, -code.conv.depth * len(sums) % 4)


def _finish(code: Core, channels: int, input_sum: str) -> None:
    """Requantise the sums at the bottom of the stack."""
    sums, out = _PATCH, Pointer(code, _OUT)
    code(f"mov {sums}, sp")
    with code.until(_OUT, _END, channels, 1, TEMPORARY):
        code(f"ldm {sums}!, {{{VALUE}}}")
        if input_sum:
            code(f"ldm {_STREAM}!, {{{TEMPORARY}}}", f"ldr {MULTIPLIER}, {input_sum}")
            code.multiply_add(VALUE, TEMPORARY, MULTIPLIER, spare=TEMPORARY)
        code(f"ldm {_STREAM}!, {{{TEMPORARY}, {MULTIPLIER}}}", f"add {VALUE}, {TEMPORARY}")
        code.take_multiplier()
        code.requantize(VALUE)
        code.store(out, 0)
        out.restart_at(1)
