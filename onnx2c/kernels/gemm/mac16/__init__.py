"""Integer convolutions and dense layers on Xtensa's MAC16, which multiplies halfwords.

C gathers the patches of a tile of pixels as halfwords, and assembly multiplies them by one filter after the other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from onnx2c.emit.function import c_function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8, INT16, Array
from onnx2c.kernels.bands import band_kernel, band_parameters, those_that_fit
from onnx2c.kernels.convolution import ConvShape, FixedConv
from onnx2c.kernels.gemm.mac16 import multiply
from onnx2c.kernels.isa.xtensa.mac16 import READ_AHEAD_BYTES, Mac16
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.kernels.tiling import cut
from onnx2c.kernels.weights import Weights, padded
from onnx2c.target.cpu import Cpu

# Widening a filter costs 1.6 instructions for each weight, which the pixels of a tile share.
_TILE_PIXELS = (4, 8, 16, 32)
_SIGN_FLIP = 128


def kernels(conv: FixedConv, cpu: Cpu) -> Iterator[Kernel]:
    if conv.shape.has_nibbles:
        return
    width, tiles = conv.shape.row.out_width, {(1, 1)}
    for most in _TILE_PIXELS:
        for band in {1, min(max(most // width, 1), conv.height)}:
            number = math.ceil(band * width / most)
            tiles.add((math.ceil(band * width / number), band))
    yield from those_that_fit(lambda tile: _kernel(conv, cpu, *tile), sorted(tiles))


def _kernel(conv: FixedConv, cpu: Cpu, pixels: int, band: int) -> Kernel:
    shape, width = conv.shape, conv.shape.row.out_width
    patch_bytes = multiply.patch_bytes(shape)
    filter_bytes = patch_bytes if pixels > 1 else 0
    patches_end = filter_bytes + pixels * patch_bytes + READ_AHEAD_BYTES
    function = multiply.tile(shape, cpu, pixels) if pixels > 1 else multiply.lone_pixel(shape, cpu)

    def body(unit: Unit) -> str:
        levels = np.full(shape.channels, conv.layer.padding, shape.source)
        return render(
            "gemm/mac16/gather.c.j2",
            shape=shape,
            pixels=pixels,
            band=band,
            padding=unit.weights("padding", levels) if shape.row.is_padded else None,
            first_patch=filter_bytes // 2,
            patch=patch_bytes // 2,
            first_sum=patches_end // 4,
            by_words=_gathers_words(shape),
            sign_flips=_level_shift(shape) * 0x01010101,
            multiply=function.define(unit),
        )

    def cycles(count: int) -> float:
        whole, left = divmod(count * width, pixels)
        return (
            count * width * _gather_cycles(shape, cpu) + whole * function.cycles + _short_tile_cycles(shape, cpu, left)
        )

    gather = c_function(
        "gather",
        band_parameters(shape.source, shape.scaling.dtype, band),
        body,
        code_bytes=280 if shape.has_offsets else 220,
        frame_bytes=64,
        cycles=pixels * _gather_cycles(shape, cpu),
        calls=[(function, 1)],
    )
    return band_kernel(
        f"{Mac16.name} conv {pixels}x1",
        conv.layer,
        cpu,
        gather,
        requires=Mac16.requires,
        code_key=(Mac16, shape, pixels, band),
        band=band,
        cycles=cycles,
        weights=_packing(conv),
        scratch_bytes=patches_end + (4 * pixels if shape.has_offsets else 0),
    )


def _short_tile_cycles(shape: ConvShape, cpu: Cpu, pixels: int) -> float:
    """A tile's time is linear in its pixels, so two sizes give that of any."""
    two, four = (multiply.tile(shape, cpu, size).cycles for size in (2, 4)) if pixels else (0, 0)
    return two + (four - two) * (pixels - 2) / 2


def _gathers_words(shape: ConvShape) -> bool:
    """Whether it widens four bytes at a time, the even ones into one word and the odd ones into the next."""
    return shape.source != INT16 and shape.is_aligned


def _level_shift(shape: ConvShape) -> int:
    """What the gather adds to each input. A mask can only widen bytes that have no sign."""
    return _SIGN_FLIP if _gathers_words(shape) and shape.source == INT8 else 0


def _gather_cycles(shape: ConvShape, cpu: Cpu) -> float:
    if _gathers_words(shape):
        each_input = cpu.cycles(load=1, alu=5, store=2, branch=0.25) / 4
    else:
        each_input = cpu.cycles(load=1, alu=2, store=1, branch=0.25)
    each_input += cpu.cycles(alu=1.25) if shape.has_offsets else 0
    return cpu.cycles(alu=12, branch=3) + shape.taps * cpu.cycles(load=1, alu=6, branch=1) + shape.depth * each_input


def _packing(conv: FixedConv) -> Weights:
    shape = conv.shape

    def own(channels: Array) -> dict[str, Array]:
        filters = conv.filters[channels]
        quads = padded(filters, 4).reshape(len(channels), -1, 4)
        totals = filters.sum(axis=-1, dtype=np.int64) + shape.depth * conv.offsets[channels].astype(np.int64)
        bias = conv.layer.bias[channels] - _level_shift(shape) * totals
        # The weights are widened by words too, so they are stored in another order if the inputs are not.
        return {"weights": quads if _gathers_words(shape) else quads[..., [0, 2, 1, 3]], "bias": bias}

    return conv.packing(cut(shape.filters, 1), lambda _: multiply.layout(shape), own)
