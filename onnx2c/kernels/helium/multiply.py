"""Multiply patches by every filter, in tiles of one or two pixels by four channels.

A patch is cut into chunks of 16 bytes. Its last chunks stay in q4 to q7 for all channels. The very last may be short:
its missing lanes are zero, so its weights are stored unpadded.
"""

from __future__ import annotations

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.geometry import FixedConv, groups_of, padded, words
from onnx2c.kernels.helium.vectors import BYTE_REACH, VECTOR_BYTES, VectorRoutine
from onnx2c.kernels.routine import Pointer

# `vmladava` sums only into even registers.
_SUMS = (("r0", "r2", "r4", "r6"), ("r8", "r10", "r12", "lr"))
_STREAM, _PATCHES, _OUT, _GROUPS_LEFT, _SPARE = "r1", ("r3", "r9"), "r7", "r11", "r5"
_WEIGHTS, _STREAMED, _RESIDENT = ("q0", "q1"), ("q2", "q3"), (("q4", "q5"), ("q6", "q7"))
_CHANNELS = 4
_UNROLLED = 8  # chunks: as far as an immediate reaches


def _chunks(conv: FixedConv) -> tuple[range, range]:
    """Where the resident chunks start in a patch, and where the others do."""
    starts = range(0, conv.depth, VECTOR_BYTES)
    return starts[-len(_RESIDENT[0]) :], starts[: -len(_RESIDENT[0])]


def pack(conv: FixedConv) -> Array:
    """For each group of channels: biases, weights as [chunk][channel] with the resident ones first, any offsets,
    and multipliers.
    """
    filters, (resident, streamed) = conv.filters(), _chunks(conv)
    parts = []
    for first in range(0, len(filters), _CHANNELS):
        group = slice(first, first + _CHANNELS)
        parts.append(words(padded(conv.layer.bias[group], _CHANNELS)))
        parts += [padded(filters[group, at : at + VECTOR_BYTES].ravel(), 4) for at in (*resident, *streamed)]
        if conv.offsets is not None:
            parts.append(words(padded(conv.offsets[group], _CHANNELS)))
        parts.append(words(padded(conv.requantization.multipliers[group], _CHANNELS)))
    return np.concatenate(parts)


def routine(conv: FixedConv, pixels: int, tile_step: int) -> VectorRoutine:
    """`first` and `second` point at the patches of a tile, and move by `tile_step` to the next. One tile is counted."""
    parameters = "const int8_t *stream, int8_t *out, const int8_t *first, const int8_t *second, int32_t tiles"
    code = VectorRoutine("multiply", parameters)
    code.use_all_vectors()
    stream, tiles_left = code.slot(), code.slot()
    input_sums = [] if conv.offsets is None else [code.slot() for _ in range(pixels)]
    code.load_fifth_argument(_SPARE)
    code(f"str {_SPARE}, {tiles_left}", f"str r0, {stream}")
    code(f"mov {_OUT}, r1", f"mov {_PATCHES[1]}, r3", f"mov {_PATCHES[0]}, r2")
    patches = [Pointer(code, register) for register in _PATCHES[:pixels]]
    with code.while_unequal(1):
        code(f"ldr {_STREAM}, {stream}")
        _load_resident(code, conv, patches)
        for patch, resident, slot in zip(patches, _RESIDENT, input_sums, strict=False):
            _sum_inputs(code, conv, patch.register, resident, slot)
        loops = len(_chunks(conv)[1]) >= 2 * _UNROLLED  # and then needs the spare register
        if not loops:
            code.set(_SPARE, conv.requantization.zero_point)
        for channels, groups in groups_of(_CHANNELS, conv.layer.out_channels):
            with code.repeat(groups, _GROUPS_LEFT):
                _accumulate(code, conv, patches, channels)
                if loops:
                    code.set(_SPARE, conv.requantization.zero_point)
                _finish(code, conv, pixels, channels, input_sums)
        code.add(_OUT, (pixels - 1) * conv.layer.out_channels)
        for patch in patches:
            patch.restart_at(tile_step)
        code(f"ldr {_SPARE}, {tiles_left}", f"subs {_SPARE}, #1", f"str {_SPARE}, {tiles_left}")
    return code


def _load(code: VectorRoutine, vector: str, patch: Pointer, at: int, masked: bool = False) -> None:
    code.masked(f"vldrb.u8 {vector}, [{patch.register}, #{patch.reach(at, -BYTE_REACH, BYTE_REACH)}]", masked)


def _load_resident(code: VectorRoutine, conv: FixedConv, patches: list[Pointer]) -> None:
    if conv.depth % VECTOR_BYTES:
        code.keep_lanes(conv.depth % VECTOR_BYTES, 8, _SPARE)
    for patch, vectors in zip(patches, _RESIDENT, strict=False):
        for at, vector in zip(_chunks(conv)[0], vectors, strict=False):
            _load(code, vector, patch, at, masked=conv.depth - at < VECTOR_BYTES)
        patch.move_to(0)


def _sum_inputs(code: VectorRoutine, conv: FixedConv, patch: str, vectors: tuple[str, ...], slot: str) -> None:
    (total, pointer, *_), (resident, streamed) = _SUMS[0], _chunks(conv)
    code(f"movs {total}, #0", f"mov {pointer}, {patch}")
    code(*(f"vaddva.s8 {total}, {vector}" for vector in vectors[: len(resident)]))
    for size, trips in groups_of(4, len(streamed)):
        with code.repeat(trips, _SPARE):
            for _ in range(size):
                code.advancing(f"vldrb.u8 {_STREAMED[0]}", pointer, VECTOR_BYTES)
                code(f"vaddva.s8 {total}, {_STREAMED[0]}")
    code(f"str {total}, {slot}")


def _accumulate(code: VectorRoutine, conv: FixedConv, patches: list[Pointer], channels: int) -> None:
    sums = _SUMS[: len(patches)]

    def multiply(inputs: list[str], size: int) -> None:
        for channel in range(channels):
            weights = _WEIGHTS[channel % 2]
            code.advancing(f"vldrb.u8 {weights}", _STREAM, size)
            for totals, vector in zip(sums, inputs, strict=False):
                code(f"vmladava.s8 {totals[channel]}, {vector}, {weights}")
        code.add(_STREAM, -size * channels % 4)

    for totals in sums:
        code(f"ldm {_STREAM}{'!' * (totals is sums[-1])}, {{{', '.join(totals)}}}")
    resident, streamed = _chunks(conv)
    for index, at in enumerate(resident):
        multiply([vectors[index] for vectors in _RESIDENT], min(conv.depth - at, VECTOR_BYTES))
    done = 0
    for size, trips in groups_of(_UNROLLED, len(streamed)):
        with code.repeat(trips, _SPARE):
            for at in streamed[:size]:
                for patch, vector in zip(patches, _STREAMED, strict=False):
                    _load(code, vector, patch, at)
                multiply(list(_STREAMED), VECTOR_BYTES)
            if len(streamed) > _UNROLLED and size == _UNROLLED:
                done = trips * size * VECTOR_BYTES
                for patch in patches:
                    patch.restart_at(size * VECTOR_BYTES)
    for patch in patches:
        patch.restart_at(-done)


def _finish(code: VectorRoutine, conv: FixedConv, pixels: int, channels: int, input_sums: list[str]) -> None:
    """The first pixel's results go to the bottom halves of 32-bit lanes, and the second's to the top halves."""
    scale, out_channels = conv.requantization, conv.layer.out_channels
    results, sums, multipliers, offsets, free = "q0", "q1", "q2", "q3", _SUMS[0][0]
    if input_sums:
        code(f"vldrw.u32 {offsets}, [{_STREAM}], #{VECTOR_BYTES}")
    code(f"vldrw.u32 {multipliers}, [{_STREAM}], #{VECTOR_BYTES}")
    for pixel, (half, totals) in enumerate(zip("bt", _SUMS[:pixels], strict=False)):
        code(*(f"vmov {sums}[{lane + 2}], {sums}[{lane}], {totals[lane]}, {totals[lane + 2]}" for lane in (0, 1)))
        if input_sums:
            code(f"ldr {free}, {input_sums[pixel]}", f"vmla.s32 {sums}, {offsets}, {free}")
        code.scale(sums, multipliers, scale.left)
        code.narrow(results, sums, scale.shift, half)
    code.to_bytes(results, results, _SPARE)
    code.clamp(results, conv.layer, spare=sums)
    masked = channels < _CHANNELS
    if masked:
        code.keep_lanes(channels, 32, free)
    code.advancing(f"vstrb.32 {results}", _OUT, channels, masked)
    if pixels == 2:
        code(f"vrev32.16 {results}, {results}")
        if out_channels - channels <= BYTE_REACH:
            code.masked(f"vstrb.32 {results}, [{_OUT}, #{out_channels - channels}]", masked)
        else:
            code(f"mov {free}, {_OUT}")
            code.add(free, out_channels - channels)
            code.masked(f"vstrb.32 {results}, [{free}]", masked)
