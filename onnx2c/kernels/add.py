"""The sum of two int8 tensors. Its multipliers are too wide for halfwords, so an element takes two products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnx2c.emit.instruction import Address
from onnx2c.ir.dtypes import INT8, INT32
from onnx2c.ir.layers import Add
from onnx2c.kernels.bands import band_kernel, band_parameters
from onnx2c.kernels.isa.scalar import Pointer, Scalar
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import BIAS, FIRST, SECOND, SHIFT, Settings, to_load
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu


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
