"""int8 kernels for cores with no SIMD: Armv6-M and Armv8-M Baseline in Thumb-1, and the Cortex-M3 in Thumb-2."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.ir.layers import Layer
from onnx2c.kernels.geometry import FixedConv
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.scalar import conv, depthwise
from onnx2c.kernels.scalar.cores import Thumb1, Thumb2
from onnx2c.target.cpu import Cpu, Feature


def kernels(layer: Layer, cpu: Cpu) -> Iterator[Kernel]:
    fixed = FixedConv.of(layer)
    if fixed and cpu.has(Feature.THUMB) and not cpu.has(Feature.DSP):
        family = depthwise if fixed.layer.is_depthwise else conv
        yield from family.kernels(fixed, Thumb2 if cpu.has(Feature.THUMB2) else Thumb1)
