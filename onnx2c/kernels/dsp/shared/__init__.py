"""Rolled convolutions that read their shapes at run time, so that all layers of a model share one copy of the code.

They take the least flash, and also serve what the generated kernels cannot: groups, and rows of a variable length.
For each pixel, C finds the inputs, assembly sums a chunk of channels into scratch, and C requantises those.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import Conv, Requantization
from onnx2c.kernels.dsp.assembly import DATA_STALL_PER_BYTE
from onnx2c.kernels.dsp.multiply import block_channels
from onnx2c.kernels.dsp.shared import sums
from onnx2c.kernels.dsp.wrapper import requirements
from onnx2c.kernels.geometry import in_bytes
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render

CHUNK = 32  # channels
LAYER_BYTES = 72  # a layer's description, and the function that passes it on
MAX_EXTENT = 2**16 - 1


def kernels(layer: Conv, requantization: Requantization) -> Iterator[Kernel]:
    extents = layer.channels, layer.out_channels, layer.rows.taps, layer.columns.span, layer.columns.stride
    if max(extents) > MAX_EXTENT:
        return
    stored, offsets = in_bytes(layer.weights)
    size, taps = layer.weights[0].size, layer.rows.taps * layer.columns.taps
    if layer.is_depthwise and layer.channels >= 4 and offsets is None:
        kind, weights, is_aligned = "depthwise", _in_tap_pairs(layer), layer.channels % 4 == 0
        inputs_bytes = 4 * (taps + 1) + layer.channels
        pixel_cycles = 20 * taps + _sum_cycles(layer.channels, 28 * -(-taps // 2))
    else:
        filters = layer.out_channels // layer.groups
        # The sums are taken over whole words, and of four filters even where fewer are left.
        kind, weights, is_aligned = "conv", np.pad(stored.ravel(), (0, -filters % 4 * size + 3)), size % 4 == 0
        inputs_bytes = size + 3
        pixel_cycles = layer.groups * (40 * taps + size + _sum_cycles(filters, 31 * -(-size // 4)))
    weight_bytes = weights.size + 8 * layer.out_channels
    if offsets is not None:
        weight_bytes += offsets.nbytes
        pixel_cycles += 8 * size * layer.groups + 12 * layer.out_channels
    row_cycles = 100 + upper(layer.result.shape[2]) * (pixel_cycles + weight_bytes * DATA_STALL_PER_BYTE)
    yield Kernel(
        f"dsp shared {kind}",
        partial(_write, kind, layer, weights, offsets, requantization),
        lambda count: count * row_cycles,
        code_bytes=520 if offsets is None else 600,
        weight_bytes=weight_bytes + LAYER_BYTES,
        scratch_bytes=4 * CHUNK + inputs_bytes,
        stack_bytes=232,
        requires=requirements(is_aligned=is_aligned),
        code_key=("dsp shared", kind, offsets is None),
    )


def _sum_cycles(channels: int, loop_cycles: int) -> int:
    return 130 * -(-channels // CHUNK) + (20 + loop_cycles) * -(-channels // 4) + 18 * channels


def _in_tap_pairs(layer: Conv) -> Array:
    """[four channels, two taps, half of the channels, tap, channel]."""
    filters = layer.weights.reshape(layer.channels, -1)
    blocks = np.pad(filters, [(0, 0), (0, filters.shape[1] % 2)])[block_channels(layer.channels, 4)]
    return blocks.reshape(len(blocks), 2, 2, -1, 2).transpose(0, 3, 1, 4, 2)


def _write(
    kind: str, layer: Conv, weights: Array, offsets: Array | None, requantization: Requantization, unit: Unit
) -> str:
    shape = unit.function("conv_layer", render("dsp/shared/layer.c.j2"))
    finish = unit.function("finish", render("dsp/shared/finish.c.j2", shape=shape, high32=unit.helper("high32")))
    if kind == "depthwise":
        add_up = sums.depthwise_function().define(unit, "depthwise_sums", sums.DEPTHWISE_PARAMETERS)
    else:
        add_up = sums.conv_function().define(unit, "conv_sums", sums.CONV_PARAMETERS)
    text = render(
        f"dsp/shared/{kind}.c.j2",
        shape=shape,
        finish=finish,
        add_up=add_up,
        chunk=CHUNK,
        has_offsets=offsets is not None,
    )
    return render(
        "dsp/shared/call.c.j2",
        layer=layer,
        unit=unit,
        shape=shape,
        function=unit.function(f"shared_{kind}", text),
        weights=unit.constant("weights", weights),
        offsets=None if offsets is None else unit.constant("weight_offsets", offsets),
        channels=unit.constant("channels", np.stack([layer.bias, requantization.multipliers], axis=1)),
    )
