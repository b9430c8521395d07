"""The sum of two int8 tensors. Its multipliers are too wide for halfwords, so an element takes two products."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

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
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu

_LANES = 4


def scalar(layer: Add, isa: type[Scalar], cpu: Cpu) -> Iterator[Kernel]:
    size, scaling = layer.source.shape[2] * layer.channels, replace(Scaling.of(layer, None), shift=layer.shift)
    if not (isinstance(size, int) and size):
        return
    for name, unroll in ("add", 16), ("add small", 4):
        code = isa("add", band_parameters(INT8, INT8), cpu.timing)
        first, second = (Pointer(code, code.load(INT32, Address(code.arguments[0], at))) for at in (0, 4))
        out = Pointer(code, code.arguments[1])
        factors = [code.constant(int(multiplier)) for multiplier in layer.multipliers]
        bias = code.copy(code.constant(layer.bias), code.totals)
        for count, trips in groups_of(unroll, size):
            with code.until(out, trips, count):
                done = out.moved
                for at in range(count):
                    total = code.multiply(first.load(INT8, at), factors[0], plus=bias)
                    code.multiply_add(total, second.load(INT8, at), factors[1])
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
    code = Mve("add", ["const int8_t *first", "const int8_t *second", "int8_t *out", "int32_t size"], cpu.timing)
    first, second, out = (code.copy(argument, LOW) for argument in code.arguments[:3])
    factors = [code.constant(int(multiplier)) for multiplier in layer.multipliers]
    bias = code.constant(layer.bias - (1 << layer.shift >> 1))  # `narrowed` rounds
    counter = code.pinned("lr")
    with code.skipped("wlstp.32", counter, code.arguments[3], share=0), code.loop(upper(size) / _LANES) as again:
        total = code.vector("vmul.i32", code.load_vector(Address(first, 0, _LANES), 1, 32), factors[0])
        total = code.vector("vadd.i32", total, bias)
        code("vmla.s32", total, code.load_vector(Address(second, 0, _LANES), 1, 32), factors[1])
        result = code.finished([code.narrowed([total], layer.shift)], Scaling.of(layer, None), None)
        code.store_vector(result, Address(out, 0, _LANES), 1, 32)
        code("letp", counter, again)
    function = code.finish()

    def write(unit: Unit) -> str:
        return f"{function.define(unit)}(rows[0], rows[1], out, {unit.size(size)});"

    return sized_kernel("helium add", write, function, cpu, requires=Mve.requires, in_place=True)
