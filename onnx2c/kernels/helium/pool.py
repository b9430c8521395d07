"""Pools: C lists the pixels that a window has inside the source, and assembly reduces their channels."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.ir.dims import upper
from onnx2c.ir.layers import Pool
from onnx2c.kernels.geometry import groups_of
from onnx2c.kernels.helium.vectors import CYCLES_PER_INSTRUCTION, REQUIRES, VectorRoutine
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render

_INSTRUCTIONS_PER_TAP, _INSTRUCTIONS_PER_PIXEL = 7, 20  # of the C


def kernels(layer: Pool) -> Iterator[Kernel]:
    taps = layer.rows.taps * layer.columns.taps
    code = _routine(layer, taps)
    per_pixel = code.executed + taps * _INSTRUCTIONS_PER_TAP + _INSTRUCTIONS_PER_PIXEL
    scale = layer.requantization if layer.is_mean else None

    def write(unit: Unit) -> str:
        return render(
            "helium/pool.c.j2",
            layer=layer,
            width=unit.size(layer.source.shape[2]),
            out_width=unit.size(layer.result.shape[2]),
            before=unit.size(layer.columns.before),
            multipliers=scale and unit.constant("multipliers", scale.multipliers),
            reduce=code.define(unit),
        )

    yield Kernel(
        name="helium pool",
        write=write,
        cycles=lambda count: count * upper(layer.result.shape[2]) * per_pixel * CYCLES_PER_INSTRUCTION,
        code_bytes=code.code_bytes + 120,
        weight_bytes=scale.multipliers.nbytes if scale else 0,
        scratch_bytes=4 * taps,
        stack_bytes=code.stack_bytes + 96,
        requires=REQUIRES,
    )


def _routine(layer: Pool, expected_pixels: int) -> VectorRoutine:
    code = VectorRoutine("pool", "const int8_t *const *pixels, int32_t count, int8_t *out, int32_t multiplier")
    pixels, count, out, multiplier, source, next_pixel, channel, groups_left, start, zero_point = (
        f"r{number}" for number in range(10)
    )
    scale = layer.requantization if layer.is_mean else None
    bits, combine = (32, "vadd.i32") if scale else (8, "vmax.s8")
    code.set(channel, 0)
    if scale:
        code.set(zero_point, scale.zero_point)
        code.set(start, -layer.zero_point)
        code(f"mul {start}, {start}, {count}", f"vdup.32 q2, {multiplier}")
    else:
        code.set(start, -128)
    for channels, groups in groups_of(128 // bits, layer.channels):
        masked = channels < 128 // bits
        if masked:
            code.keep_lanes(channels, bits, source)
        with code.repeat(groups, groups_left):
            code(f"vdup.{bits} q0, {start}", f"mov {next_pixel}, {pixels}")
            with code.hardware_loop(count, expected_pixels):
                code(f"ldm {next_pixel}!, {{{source}}}", f"add {source}, {channel}")
                code.masked(f"vldrb.s{bits} q1, [{source}]", masked)
                code(f"{combine} q0, q0, q1")
            if scale:
                code.scale("q0", "q2", scale.left)
                code.narrow("q0", "q0", scale.shift)
                code.to_bytes("q0", "q0", zero_point)
            code.clamp("q0", layer, spare="q1")
            code.advancing(f"vstrb.{bits} q0", out, channels, masked)
            code.add(channel, channels)
    return code
