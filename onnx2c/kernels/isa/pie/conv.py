"""Convolutions and dense layers, as the inner loops of `onnx2c.kernels.strips`. Every patch starts on a vector."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8, Array
from onnx2c.kernels import strips
from onnx2c.kernels.convolution import ConvShape, FixedConv
from onnx2c.kernels.isa.pie import dots, fill
from onnx2c.kernels.isa.pie.code import ALIGNED_ROWS, VECTOR_BYTES, Pie, alignments, grain
from onnx2c.kernels.isa.pie.dots import DotTile
from onnx2c.kernels.kernel import Alignment, Kernel
from onnx2c.kernels.strips import InnerLoops, Patches
from onnx2c.kernels.strips.layout import Strip
from onnx2c.kernels.tiling import cut
from onnx2c.kernels.weights import nibbles, padded
from onnx2c.target.cpu import Cpu

_BAND_PIXELS = 16  # with so many, loading a filter is under a tenth of the time that it is used for


def kernels(conv: FixedConv, cpu: Cpu) -> Iterator[Kernel]:
    shape = conv.shape
    if shape.source != INT8 or shape.depth > dots.MOST_DEPTH:
        return
    width = shape.row.out_width
    for alignment in alignments(shape.channels):
        if alignment == ALIGNED_ROWS and shape.has_patches_in_place:
            yield _kernel(conv, cpu, Strip.in_place(shape), alignment, width)
        else:
            strip = _quickest_strip(conv, cpu, alignment, _layouts(shape))
            yield from (_kernel(conv, cpu, strip, alignment, run) for run in strips.runs(strip))
        band = min(_BAND_PIXELS // width, conv.height)
        joined = [strip for strip in _layouts(shape) if strip.joins_rows]
        if band > 1 and joined:
            yield _kernel(conv, cpu, _quickest_strip(conv, cpu, alignment, joined), alignment, width, band)


def _layouts(shape: ConvShape) -> list[Strip]:
    """Gaps cost multiply-adds, and save copying."""
    gaps = {"tap": VECTOR_BYTES}, {"column": VECTOR_BYTES}, {"pixel": VECTOR_BYTES}
    return list(dict.fromkeys(Strip.copied(shape, **each) for each in gaps))


def _quickest_strip(conv: FixedConv, cpu: Cpu, alignment: Alignment, layouts: list[Strip]) -> Strip:
    return min(layouts, key=lambda strip: _kernel(conv, cpu, strip, alignment, conv.shape.row.out_width).cycles(1))


def _kernel(conv: FixedConv, cpu: Cpu, strip: Strip, alignment: Alignment, run: int, band: int = 1) -> Kernel:
    shape, pixels = conv.shape, run * band
    tile = DotTile(
        vectors=-(-strip.patch // VECTOR_BYTES),
        patch_step=strip.pixel_step,
        filters=shape.filters,
        scaling=shape.scaling,
        has_offsets=shape.has_offsets,
        out_patch_step=shape.out_pitch,
        is_one_patch=pixels == 1,
        has_nibbles=shape.has_nibbles,
    )
    multiply = dots.function(tile, cpu.timing)

    def call(unit: Unit, patches: Patches) -> str:
        arguments = ["weights", "out", patches.first, patches.pixels]
        arguments += ["scratch"] if tile.work_bytes(pixels) else []
        if shape.has_offsets:
            mask = padded(strip.spread(np.ones((1, shape.depth), INT8)), VECTOR_BYTES)
            arguments.append(unit.constant("mask", mask, VECTOR_BYTES))
        return f"{multiply.define(unit).call(*arguments)};"

    def own(channels: Array) -> dict[str, Array]:
        filters = padded(strip.spread(conv.filters[channels[:, 0]]), VECTOR_BYTES)
        if shape.has_nibbles:
            filters = nibbles(filters.reshape(len(filters), tile.vectors, VECTOR_BYTES), 1)
        zeros = np.zeros_like(channels)
        return {"multipliers": zeros, "gap": zeros, "filter": filters} | conv.channel_fields(channels)

    weights = conv.packing(cut(shape.filters, 1), lambda _: tile.record, own)
    loops = InnerLoops(
        f"pie conv {pixels}x1",
        Pie.requires,
        replace(weights, alignment=VECTOR_BYTES),
        call,
        [multiply],
        lambda count: tile.cycles(count, cpu.timing),
        fill.function(strip, grain(shape.channels, alignment), strip.columns(run), cpu.timing)
        if strip.is_copied
        else None,
        code_key=(tile, alignment),
        work_bytes=tile.work_bytes(pixels),
        alignment=alignment,
    )
    return strips.kernel(conv, cpu, strip, loops, run, band)
