"""Rolled convolutions that read their shapes at run time, so that all layers of a model share one copy of the code.

They take the least flash, and also serve what the generated kernels cannot: groups, and rows of a variable length.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8
from onnx2c.ir.layers import Conv, Requantization
from onnx2c.kernels.dsp.assembly import DATA_STALL_PER_BYTE
from onnx2c.kernels.dsp.wrapper import requirements
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render

LAYER_BYTES = 72  # a layer's description, and the function that passes it on
MAX_EXTENT = 2**16 - 1

# Adds to sums[0] and sums[1] the products of a patch with two filters that follow each other, four bytes at a time.
DOT_PARAMETERS = "int32_t *sums, const int8_t *patch, const int8_t *filters, int32_t size"
DOT = """\
push {r4-r9, lr}
ldrd r8, r9, [r0]
add r12, r1, r3
1:
ldr r4, [r1], #4
ldr r6, [r2, r3]
ldr r5, [r2], #4
sxtb16 r7, r4, ror #8
sxtb16 r4, r4
sxtb16 lr, r5, ror #8
sxtb16 r5, r5
smlad r8, r7, lr, r8
smlad r8, r4, r5, r8
sxtb16 lr, r6, ror #8
sxtb16 r6, r6
smlad r9, r7, lr, r9
smlad r9, r4, r6, r9
cmp r1, r12
blo 1b
strd r8, r9, [r0]
pop {r4-r9, pc}""".splitlines()


def kernels(layer: Conv, requantization: Requantization) -> Iterator[Kernel]:
    extents = layer.channels, layer.out_channels, layer.rows.taps, layer.columns.span, layer.columns.stride
    if layer.weights.dtype != INT8 or max(extents) > MAX_EXTENT:
        return
    filter_size, taps = layer.weights[0].size, layer.rows.taps * layer.columns.taps
    if layer.is_depthwise and layer.channels >= 4:
        kind, code_bytes, scratch_bytes = "depthwise", 440, 0
        pixel_cycles = -(-layer.channels // 4) * (120 + 32 * taps)
    else:
        kind, code_bytes, scratch_bytes = "conv", 460, filter_size + 3
        pairs = -(-layer.out_channels // layer.groups // 2)
        pixel_cycles = layer.groups * (50 + 25 * taps + 2 * filter_size + pairs * (85 + 18 * -(-filter_size // 4)))
    row_cycles = 80 + upper(layer.result.shape[2]) * (pixel_cycles + layer.weights.size * DATA_STALL_PER_BYTE)
    yield Kernel(
        f"dsp shared {kind}",
        lambda unit: _write(unit, kind, layer, requantization),
        lambda count: count * row_cycles,
        code_bytes=code_bytes,
        weight_bytes=layer.weights.size + 8 * layer.out_channels + LAYER_BYTES,
        scratch_bytes=scratch_bytes,
        stack_bytes=232,
        requires=requirements(is_aligned=kind == "depthwise" or filter_size % 4 == 0),
        code_key=("dsp shared", kind),
    )


def _write(unit: Unit, kind: str, layer: Conv, requantization: Requantization) -> str:
    shape = unit.function("conv_layer", render("dsp/shared/layer.c.j2"))
    finish = unit.function("finish", render("dsp/shared/finish.c.j2", shape=shape, high32=unit.helper("high32")))
    if kind == "depthwise":
        weights, names = np.moveaxis(layer.weights, 0, -1), {}
    else:
        # DOT reads whole words, and a second filter even after an odd one.
        has_odd_filter = layer.out_channels // layer.groups % 2
        weights = np.pad(layer.weights.ravel(), (0, 3 + has_odd_filter * layer.weights[0].size))
        names = {"dot": unit.assembly("dot", DOT_PARAMETERS, DOT)}
    return render(
        "dsp/shared/call.c.j2",
        layer=layer,
        unit=unit,
        shape=shape,
        function=unit.function(
            f"shared_{kind}", render(f"dsp/shared/{kind}.c.j2", shape=shape, finish=finish, **names)
        ),
        weights=unit.constant("weights", weights),
        channels=unit.constant("channels", np.stack([layer.bias, requantization.multipliers], axis=1)),
    )
