"""int8 kernels for cores with Helium, the M-profile vector extension."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.ir.layers import Add, ChannelSum, Layer, Pool
from onnx2c.kernels.geometry import FixedConv
from onnx2c.kernels.helium import conv, depthwise, elementwise, pool
from onnx2c.kernels.kernel import Kernel
from onnx2c.target.cpu import Cpu, Feature


def kernels(layer: Layer, cpu: Cpu) -> Iterator[Kernel]:
    if not (cpu.has(Feature.MVE) and layer.is_integer and layer.channels):
        return
    if fixed := FixedConv.of(layer):
        yield from (depthwise if fixed.layer.is_depthwise else conv).kernels(fixed)
    elif isinstance(layer, Add):
        yield elementwise.add(layer)
    elif isinstance(layer, ChannelSum):
        yield elementwise.channel_sum(layer)
    elif isinstance(layer, Pool):
        yield from pool.kernels(layer)
