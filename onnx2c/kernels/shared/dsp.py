"""For int8, on the DSP extension.

They take the least flash, and also serve what the generated kernels cannot: rows of a variable length.
For each pixel, C finds the inputs, assembly sums a chunk of channels into scratch, and C requantises those.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from onnx2c.emit.definitions import CFunction
from onnx2c.emit.function import Function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8, Array
from onnx2c.ir.layers import Conv, Requantization
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.settings import Settings
from onnx2c.kernels.shared import sums
from onnx2c.kernels.templates import render
from onnx2c.kernels.weights import padded, stored_weights
from onnx2c.target.cpu import Cpu

_CHUNK = 32  # channels
_LAYER_BYTES = 72  # a layer's description, and the function that passes it on
_MOST_EXTENT = 2**16 - 1
_LAYER_FIELDS = (
    "const int8_t *weights;",
    "const int32_t *biases_and_multipliers;",
    "int32_t rounding;",
    "uint16_t channels, out_channels, groups, row_taps, column_taps, stride, dilation;",
    "int8_t padding, low, high, left, shift;",
)
_FINISH_BYTES = 120
_ROW_BYTES = 420  # of the function that finds each pixel's inputs


def kernels(layer: Conv, cpu: Cpu) -> Iterator[Kernel]:
    extents = layer.channels, layer.out_channels, layer.rows.taps, layer.columns.span, layer.columns.stride
    rule, is_int8 = layer.requantization, layer.source.dtype == layer.result.dtype == INT8
    if not (rule and is_int8) or max(extents) > _MOST_EXTENT:
        return
    stored, offsets = stored_weights(layer.weights)
    size, taps = layer.weights[0].size, layer.rows.taps * layer.columns.taps
    if layer.is_depthwise and layer.channels % 4 == 0 and offsets is None:
        kind, weights, add_up = "depthwise", _in_tap_pairs(layer), sums.depthwise_function(cpu.timing)
        inputs_bytes = 4 * (taps + 1) + layer.channels
        pixel_cycles = taps * cpu.cycles(alu=7, load=3, store=1, branch=2)
        pixel_cycles += _sum_cycles(cpu, add_up, layer.channels, -(-taps // 2))
    else:
        filters, words = layer.out_channels // layer.groups, padded(stored.reshape(len(stored), -1), 4)
        # The sums are taken of four filters even where fewer are left.
        kind, weights, add_up = "conv", np.pad(words, [(0, -filters % 4), (0, 0)]), sums.conv_function(cpu.timing)
        inputs_bytes = words.shape[1]
        gather = cpu.cycles(alu=20 * taps, load=4 * taps + size / 4, store=size / 4, branch=4 * taps)
        pixel_cycles = layer.groups * (gather + _sum_cycles(cpu, add_up, filters, inputs_bytes // 4))
    weight_bytes = weights.size + 8 * layer.out_channels
    if offsets is not None:
        weight_bytes += offsets.nbytes
        pixel_cycles += (size * layer.groups + 2 * layer.out_channels) * cpu.cycles(load=1, alu=2, branch=1)
    # A description that holds loaded numbers is built on the stack.
    description_bytes = _LAYER_BYTES if Settings.of(layer).loaded else 0
    yield Kernel(
        f"dsp shared {kind}",
        partial(_write, kind, layer, add_up, weights, offsets, rule),
        lambda count: count * (cpu.cycles(alu=40, load=20) + upper(layer.result.shape[2]) * pixel_cycles),
        code_bytes=520 if offsets is None else 600,
        weight_bytes=weight_bytes + _LAYER_BYTES,
        scratch_bytes=4 * _CHUNK + inputs_bytes,
        stack_bytes=232 + description_bytes,
        requires=Dsp.requires,
        is_general=True,
        code_key=("dsp shared", kind, offsets is None),
        stall_share=weight_bytes * cpu.timing.stall_per_weight_byte / pixel_cycles,
    )


def _sum_cycles(cpu: Cpu, add_up: Function, channels: int, steps: int) -> float:
    calls = -(-channels // _CHUNK) * cpu.cycles(alu=40, load=24, store=16, branch=6)
    sums_of_four = add_up.cycles * steps / (sums.TIMED_STEPS + 2) + cpu.cycles(alu=6, load=3, store=6, branch=1)
    return calls + -(-channels // 4) * sums_of_four + channels * cpu.cycles(load=3, alu=9, store=1, branch=1)


def _in_tap_pairs(layer: Conv) -> Array:
    """[four channels, two taps, half of the channels, tap, channel]."""
    filters = padded(layer.weights.reshape(layer.channels, -1), 2)
    return filters.reshape(layer.channels // 4, 2, 2, -1, 2).transpose(0, 3, 1, 4, 2)


def _write(
    kind: str,
    layer: Conv,
    add_up: Function,
    weights: Array,
    offsets: Array | None,
    requantization: Requantization,
    unit: Unit,
) -> str:
    return render(
        "shared/call.c.j2",
        layer=layer,
        unit=unit,
        shape=_layer_type(unit),
        function=_row_function(unit, kind, add_up, has_offsets=offsets is not None),
        weights=unit.weights("weights", weights),
        offsets=None if offsets is None else unit.weights("weight_offsets", offsets),
        channels=unit.weights("channels", np.stack([layer.bias, requantization.multipliers], axis=1)),
    )


def _layer_type(unit: Unit) -> str:
    return unit.struct("conv_layer", _LAYER_FIELDS)


def _row_function(unit: Unit, kind: str, add_up: Function, *, has_offsets: bool) -> CFunction:
    def write() -> str:
        callees = {"finish": _finish_function(unit), "add_up": add_up.define(unit)}
        return render(f"shared/{kind}.c.j2", chunk=_CHUNK, has_offsets=has_offsets, **callees)

    parameters = ["const int8_t *const *rows", "int8_t *out", f"const {_layer_type(unit)} *layer", "int32_t *sums"]
    parameters += ["int32_t width", "int32_t out_width", "int32_t first"]
    if has_offsets:
        parameters.append("const int32_t *offsets")
    return unit.function(f"shared_{kind}", parameters, write, code_bytes=_ROW_BYTES)


def _finish_function(unit: Unit) -> CFunction:
    parameters = [f"const {_layer_type(unit)} *layer", "const int32_t *sums", "int8_t *pixel"]
    parameters += ["int32_t channel", "int32_t count"]
    return unit.function(
        "finish", parameters, lambda: render("shared/finish.c.j2", unit=unit), code_bytes=_FINISH_BYTES
    )
