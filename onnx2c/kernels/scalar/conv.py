"""Plain convolutions and dense layers: C gathers the patches of a tile of pixels, and assembly multiplies them."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8
from onnx2c.kernels.geometry import FixedConv
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.scalar import pairs, single
from onnx2c.kernels.scalar.cores import Core
from onnx2c.kernels.templates import render

# Instructions that the C takes for each pixel: in all, for each tap, and for each input.
_PER_PIXEL, _PER_TAP, _PER_INPUT = 25, 12, 3.5


def kernels(conv: FixedConv, core: type[Core]) -> Iterator[Kernel]:
    yield _kernel(conv, core, pixels=1, band=1)
    if not pairs.is_exact(conv):
        return
    height = upper(conv.layer.result.shape[1])
    for pixels in (2, 4):
        whole_tiles = pixels // math.gcd(pixels, conv.out_width)
        for band in sorted({1, min(whole_tiles, height)}):
            if 2 * band * conv.out_width > pixels:
                yield _kernel(conv, core, pixels, band)


def _kernel(conv: FixedConv, core: type[Core], pixels: int, band: int) -> Kernel:
    layer = conv.layer
    taps = layer.rows.taps * layer.columns.taps
    # One patch is read where it lies, if it lies in one piece.
    gathers = pixels > 1 or layer.rows.taps > 1 or layer.columns.dilation > 1 or conv.is_padded
    if pixels == 1:
        code, pack, scratch_bytes = single.routine(conv, core), single.pack, conv.depth * gathers
    else:
        code, pack, scratch_bytes = pairs.routine(conv, core, pixels), pairs.pack, pairs.patch_bytes(conv, pixels)
    per_tile = code.executed + pixels * (_PER_PIXEL + gathers * (_PER_TAP * taps + _PER_INPUT * conv.depth))

    def write(unit: Unit) -> str:
        padding = np.full(layer.channels, layer.padding, INT8)
        return render(
            "scalar/single.c.j2" if pixels == 1 else "scalar/pairs.c.j2",
            conv=conv,
            layer=layer,
            pixels=pixels,
            gathers=gathers,
            padding=unit.constant("padding", padding) if conv.is_padded else None,
            stream=unit.constant("weights", pack(code)),
            multiply=code.define(unit),
        )

    return Kernel(
        name=f"scalar conv, {pixels} pixel{'s' * (pixels > 1)}",
        write=write,
        cycles=lambda count: math.ceil(count * conv.out_width / pixels) * per_tile * core.cycles_per_instruction,
        code_bytes=code.code_bytes + 80 + 60 * pixels,
        weight_bytes=conv.weight_bytes,
        band=band,
        scratch_bytes=scratch_bytes,
        stack_bytes=code.stack_bytes + 112 + 40 * pixels,
        requires=core.requires,
    )
