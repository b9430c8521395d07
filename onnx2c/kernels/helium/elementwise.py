"""Add and ChannelSum. Their rows may have any width, a formula too."""

from __future__ import annotations

from collections.abc import Callable

from onnx2c.ir.dims import upper
from onnx2c.ir.layers import Add, ChannelSum
from onnx2c.kernels.geometry import groups_of
from onnx2c.kernels.helium.vectors import CYCLES_PER_INSTRUCTION, REQUIRES, VECTOR_BYTES, VectorRoutine
from onnx2c.kernels.kernel import Kernel, Unit

_LANES = 4


def add(layer: Add) -> Kernel:
    row_size = layer.source.shape[2] * layer.channels
    code = VectorRoutine("add", "const int8_t *first, const int8_t *second, int8_t *out, int32_t size")
    first, second, out, size, first_factor, second_factor, bias = (f"r{number}" for number in range(7))
    code.set(first_factor, layer.multipliers[0])
    code.set(second_factor, layer.multipliers[1])
    code.set(bias, layer.bias - (1 << (layer.shift - 1)))  # `narrow` rounds
    done = code.label()
    code(f"wlstp.32 lr, {size}, {done}f")
    with code.body(upper(row_size) / _LANES) as again:
        code(f"vldrb.s32 q0, [{first}], #{_LANES}", f"vmul.i32 q0, q0, {first_factor}")
        code(f"vldrb.s32 q1, [{second}], #{_LANES}", f"vadd.i32 q0, q0, {bias}", f"vmla.s32 q0, q1, {second_factor}")
        code.narrow("q0", "q0", layer.shift)
        code("vqmovnb.s16 q0, q0")
        code.clamp("q0", layer, spare="q1")
        code(f"vstrb.32 q0, [{out}], #{_LANES}", f"letp lr, {again}")
    code.place(done)

    def write(unit: Unit) -> str:
        return f"{code.define(unit)}(rows[0], rows[1], out, {unit.size(row_size)});\n"

    return _kernel("helium add", write, code, in_place=True)


def channel_sum(layer: ChannelSum) -> Kernel:
    width = layer.source.shape[2]
    code = VectorRoutine("channel_sum", "const int8_t *row, int32_t *sums, int32_t pixels")
    row, sums, pixels, source, groups_left = (f"r{number}" for number in range(5))
    for channels, groups in groups_of(_LANES, layer.channels):
        masked = channels < _LANES
        if masked:
            code.keep_lanes(channels, 32, source)
        with code.repeat(groups, groups_left):
            code.masked(f"vldrw.u32 q0, [{sums}]", masked)
            code(f"mov {source}, {row}", f"add {row}, #{_LANES}")
            with code.hardware_loop(pixels, upper(width)):
                code.advancing("vldrb.s32 q1", source, layer.channels, masked)
                code("vadd.i32 q0, q0, q1")
            code.masked(f"vstrw.32 q0, [{sums}], #{VECTOR_BYTES}", masked)

    def write(unit: Unit) -> str:
        return (
            f"const int32_t pixels = {unit.size(width)};\nif (pixels > 0) {code.define(unit)}(rows[0], out, pixels);\n"
        )

    return _kernel("helium channel sum", write, code)


def _kernel(name: str, write: Callable[[Unit], str], code: VectorRoutine, in_place: bool = False) -> Kernel:
    return Kernel(
        name=name,
        write=write,
        cycles=lambda count: count * (code.executed + 10) * CYCLES_PER_INSTRUCTION,
        code_bytes=code.code_bytes + 20,
        weight_bytes=0,
        stack_bytes=code.stack_bytes + 32,
        in_place=in_place,
        requires=REQUIRES,
    )
