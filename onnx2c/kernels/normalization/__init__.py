"""Kernels for Normalization."""

from __future__ import annotations

from onnx2c.ir.layers import Normalization
from onnx2c.kernels.isa.dialect import Dialect
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.rowwise import rowwise_kernel
from onnx2c.target.cpu import Cpu


def portable(layer: Normalization, cpu: Cpu) -> Kernel:
    if layer.is_integer:
        each = cpu.cycles(load=4, multiply_add=2, long_multiply=1, alu=4, store=1, branch=0.5)
    else:
        each = cpu.cycles(float_load=5, float=5, float_multiply_add=2, float_store=1, alu=2, branch=0.75)
    return kernel(layer, cpu, Dialect("portable"), each)


def kernel(layer: Normalization, cpu: Cpu, dialect: Dialect, element_cycles: float) -> Kernel:
    root = cpu.cycles(divide=4, long_multiply=4, alu=90, branch=8) if layer.is_integer else cpu.cycles(float_divide=4)
    return rowwise_kernel(
        f"{dialect.name} normalization",
        f"normalization/{'integer' if layer.is_integer else 'float'}.c.j2",
        layer,
        root + layer.channels * element_cycles,
        code_bytes=600,
        weight_bytes=layer.gains.nbytes + layer.biases.nbytes,
        more_stack=112 * layer.is_integer,  # for 64-bit values, of which a Cortex-M0 spills many
        dialect=dialect,
    )
