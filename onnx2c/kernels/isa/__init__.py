"""A file for each instruction set: its registers, its syntax, and the steps that algorithms are made of."""

from __future__ import annotations

from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.isa.rv32 import Rv32
from onnx2c.kernels.isa.scalar import Scalar
from onnx2c.kernels.isa.thumb1 import Thumb1
from onnx2c.kernels.isa.thumb2 import Thumb2
from onnx2c.kernels.isa.xtensa.core import Xtensa
from onnx2c.target.cpu import Cpu, Feature

_BY_FEATURE: dict[Feature, type[Scalar]] = {
    Feature.DSP: Dsp,
    Feature.THUMB2: Thumb2,
    Feature.THUMB: Thumb1,
    Feature.RV32IM: Rv32,
    Feature.XTENSA_LOOPS: Xtensa,
}


def scalar_isa(cpu: Cpu) -> type[Scalar] | None:
    """The best that the CPU has for its core registers. None means plain C."""
    return next((isa for feature, isa in _BY_FEATURE.items() if cpu.has(feature)), None)


def has_few_registers(cpu: Cpu) -> bool:
    """Whether C must keep to about a dozen values at a time."""
    return cpu.has(Feature.THUMB) or cpu.has(Feature.XTENSA)
