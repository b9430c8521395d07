"""The sum of two int8 tensors, in the eight 40-bit lanes of QACC. No sum passes 34 bits, so none saturates.

Lanes multiply only halfwords, so each multiplier and the bias are cut in two.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Value
from onnx2c.ir.dtypes import INT8, INT16, INT32, Array
from onnx2c.ir.layers import Add
from onnx2c.ir.ranges import fits
from onnx2c.kernels.bands import band_kernel, band_parameters
from onnx2c.kernels.isa.pie.code import VECTOR_BYTES, Pie, alignments, grain
from onnx2c.kernels.isa.scalar import Pointer
from onnx2c.kernels.isa.xtensa.core import QACC, SAR
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import SHIFT, Settings
from onnx2c.kernels.tiling import groups_of
from onnx2c.kernels.weights import Layout, Weights, padded
from onnx2c.target.cpu import Cpu

_BYTE = 256
_BIAS_UNIT = -(2**15)
_HALFWORDS, _BYTES = (INT16, [8]), (INT8, [VECTOR_BYTES])
_TABLE = Layout(factors=_HALFWORDS, byte=_HALFWORDS, bias_unit=_HALFWORDS, one=_HALFWORDS, low=_BYTES, high=_BYTES)


def kernels(layer: Add, cpu: Cpu) -> Iterator[Kernel]:
    size = layer.source.shape[2] * layer.channels
    has_halfwords = all(fits(factor, factor, INT16) for factor in _factors(layer))
    if not (isinstance(size, int) and size and has_halfwords):
        return
    weights = Weights([range(1)], lambda _: _TABLE, lambda _: _table(layer), alignment=VECTOR_BYTES)
    for alignment in alignments(size):
        function = _function(layer, size, grain(size, alignment), cpu)
        yield band_kernel(
            "pie add",
            layer,
            cpu,
            function,
            requires=Pie.requires,
            code_key=None,
            weights=weights,
            in_place=True,
            alignment=alignment,
        )


def _factors(layer: Add) -> list[int]:
    """For each multiplier and then the bias: the number of units that is added twice, and the rest."""
    first, second = (divmod(multiplier, 2 * _BYTE) for multiplier in layer.multipliers)
    units, rest = divmod(layer.bias - _BIAS_UNIT, -2 * _BIAS_UNIT)
    return [*first, *second, -units, rest + _BIAS_UNIT]


def _table(layer: Add) -> dict[str, Array]:
    scaling = Scaling.of(layer, None)
    halfwords = {"byte": _BYTE, "bias_unit": _BIAS_UNIT, "one": 1}
    table = {name: np.full(8, value) for name, value in halfwords.items()}
    table |= {"low": np.full(VECTOR_BYTES, scaling.low), "high": np.full(VECTOR_BYTES, scaling.high)}
    return table | {"factors": padded(np.array(_factors(layer)), 8)}


def _function(layer: Add, size: int, grain: int, cpu: Cpu) -> Function:
    code = Pie("add", band_parameters(INT8, INT8), cpu.timing)
    rows, out, table = (Pointer(code, argument) for argument in code.arguments[:3])
    sources = [Pointer(code, rows.load(INT32, at)) for at in (0, 4)]
    shift = code.operate("add", code.fetched(table.register, Settings.of(layer)[SHIFT]), layer.least_shift)
    code.hold(0)

    def entry(name: str) -> Value:
        return code.load_vector(table, _TABLE.offset(name))

    factors, byte = entry("factors"), entry("byte")

    def widened(vector: Value) -> tuple[Value, Value]:
        signs = code.vector("ee.vcmp.lt.s8", vector, code.vector("ee.zero.q"))
        code("ee.vzip.8", vector, signs)
        return vector, signs

    def add_term(number: int, units: Value, ones: Value) -> None:
        for vector, lane in (ones, 2 * number + 1), (units, 2 * number), (units, 2 * number):
            code("ee.vsmulas.s16.qacc", QACC, vector, factors, lane)

    def half(*inputs: Value) -> Value:
        """Eight results, in the high bytes of their lanes."""
        code("ee.zero.qacc", QACC)
        for number, vector in enumerate(inputs):
            add_term(number, code.vector("ee.vmul.s16", vector, byte, SAR), vector)
        add_term(len(inputs), entry("bias_unit"), entry("one"))
        levels = code.vector("ee.srcmb.s16.qacc", shift, 0, QACC)
        # A lane leaves QACC clamped to a halfword, so a second pass clamps its high byte.
        code("ee.zero.qacc", QACC)
        code("ee.vmulas.s16.qacc", QACC, levels, byte)
        return code.vector("ee.srcmb.s16.qacc", code.shared_constant(0), 0, QACC)

    code("ssai", SAR, 0)
    for count, trips in groups_of(VECTOR_BYTES, size):
        with code.repeat(trips):
            first, second = (widened(code.load_vector(source, 0, grain, count)) for source in sources)
            low_bytes, result = map(half, first, second)
            code("ee.vunzip.8", low_bytes, result)
            for _, is_low in Scaling.of(layer, None).bounds:
                result = code.vector(
                    "ee.vmax.s8" if is_low else "ee.vmin.s8", result, entry("low" if is_low else "high")
                )
            code.store_vector(result, out, 0, grain, count)
            for pointer in (*sources, out):
                pointer.restart_at(count)
    return code.finish()
