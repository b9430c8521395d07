"""The sum of two int8 tensors. Its multipliers are too wide for halfwords, so an element takes two products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnx2c.emit.instruction import Address
from onnx2c.emit.unit import Unit
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8, INT32
from onnx2c.ir.layers import Add
from onnx2c.kernels.bands import band_kernel, band_parameters, sized_kernel
from onnx2c.kernels.isa.mve import Mve
from onnx2c.kernels.isa.scalar import Pointer, Scalar
from onnx2c.kernels.isa.thumb import LOW
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import BIAS, FIRST, SECOND, SHIFT, Settings, to_load
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu

_LANES = 4


def scalar(layer: Add, isa: type[Scalar], cpu: Cpu) -> Iterator[Kernel]:
    size = layer.source.shape[2] * layer.channels
    settings = Settings.of(layer)
    scaling = replace(Scaling.of(layer, None), shift=layer.least_shift)
    if not (isinstance(size, int) and size):
        return
    for name, unroll in ("add", 16), ("add small", 4):
        code = isa("add", band_parameters(INT8, INT8), cpu.timing)
        first, second = (Pointer(code, code.load(INT32, Address(code.arguments[0], at))) for at in (0, 4))
        out = Pointer(code, code.arguments[1])
        *factors, bias = (code.fetched(code.arguments[2], settings[each]) for each in (FIRST, SECOND, BIAS))
        bias = code.copy(bias, code.totals)
        code.keep_settings(code.arguments[2], to_load(settings[SHIFT]))
        for count, trips in groups_of(unroll, size):
            with code.until(out, trips, count):
                done = out.moved
                for at in range(count):
                    total = code.multiply(first.load(INT8, at), factors[0], plus=bias)
                    code.multiply_add(total, second.load(INT8, at), factors[1])
                    if settings[SHIFT] != 0:
                        total = code.shifted_right(total, code.setting(SHIFT))
                    out.store(INT8, code.narrow(total, scaling), done + at)
                first.restart_at(count)
                second.restart_at(count)
            out.move_to(done + count * trips)
        yield band_kernel(
            f"{isa.name} {name}", layer, cpu, code.finish(), requires=isa.requires, code_key=None, in_place=True
        )


def helium(layer: Add, cpu: Cpu) -> Kernel:
    """Its rows may have any width, a formula too."""
    size = layer.source.shape[2] * layer.channels
    parameters = ["const int8_t *first", "const int8_t *second", "int8_t *out", "int32_t size"]
    settings = Settings.of(layer)
    code = Mve("add", [*parameters, "const void *weights"] if settings.loaded else parameters, cpu.timing)
    first, second, out = (code.copy(argument, LOW) for argument in code.arguments[:3])
    factors = [code.fetched(code.arguments[-1], settings[each]) for each in (FIRST, SECOND)]
    narrows_at_once = settings[SHIFT] == 0
    if narrows_at_once:  # narrowing rounds, so the bias must not
        bias = code.constant(layer.bias - (1 << layer.shift >> 1))
    else:
        bias = code.read_setting(code.arguments[-1], BIAS)
        leftwards = code.compute("rsb", code.operate("add", code.read_setting(code.arguments[-1], SHIFT), 1), 0)
    counter = code.pinned("lr")
    with code.skipped("wlstp.32", counter, code.arguments[3], share=0), code.loop(upper(size) / _LANES) as again:
        total = code.vector("vmul.i32", code.load_vector(Address(first, 0, _LANES), 1, 32), factors[0])
        total = code.vector("vadd.i32", total, bias)
        code("vmla.s32", total, code.load_vector(Address(second, 0, _LANES), 1, 32), factors[1])
        if not narrows_at_once:  # this shifts all the way, so the bias does the rounding
            code("vshl.s32", total, leftwards)
            total = code.vector("vshl.i32", total, 1)
        result = code.finished([code.narrowed([total], layer.least_shift)], Scaling.of(layer, None), None)
        code.store_vector(result, Address(out, 0, _LANES), 1, 32)
        code("letp", counter, again)
    function = code.finish()

    def write(unit: Unit) -> str:
        words = settings.words
        more = f", {unit.weights('settings', np.array(words, INT32))} + {len(words)}" if words else ""
        return f"{function.define(unit)}(rows[0], rows[1], out, {unit.size(size)}{more});"

    return sized_kernel("helium add", write, function, cpu, requires=Mve.requires, in_place=True)
