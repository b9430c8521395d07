"""Kernels for float32 layers: in assembly for an FPU or Helium, and in C that a compiler can vectorise."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers import ChannelSum, Conv, Layer, Pool
from onnx2c.kernels.floats import channelwise, conv, depthwise, shared
from onnx2c.kernels.floats.fpu import Fpu
from onnx2c.kernels.floats.helium import Helium
from onnx2c.kernels.floats.lanes import Scalars, Vectors
from onnx2c.kernels.floats.plain import Plain
from onnx2c.kernels.floats.tile import Engine
from onnx2c.kernels.kernel import Kernel
from onnx2c.target.cpu import Cpu, Feature

# On these a fused multiply-add takes three cycles, and a multiply and an add take one each.
_SLOW_TO_FUSE = ("cortex-m4", "cortex-m33", "cortex-m35p")


def kernels(layer: Layer, cpu: Cpu) -> Iterator[Kernel]:
    if layer.source.dtype != FLOAT or not upper(layer.source.size) or not upper(layer.result.size):
        return
    if cpu.has(Feature.THUMB) and not cpu.has(Feature.FPU):
        return  # library calls take all the time, however the loops are laid out
    engine = _engine(cpu)
    lanes = Vectors() if isinstance(engine, Helium) else Scalars()
    if isinstance(layer, Pool | ChannelSum):
        yield from channelwise.kernels(layer, lanes)
    elif isinstance(layer, Conv) and layer.padding == 0:
        yield from conv.kernels(layer, engine)
        if shared.skips_padding_safely(layer):
            yield shared.kernel(layer)
            if layer.is_depthwise:
                yield from channelwise.kernels(layer, lanes)
            if layer.is_depthwise and isinstance(engine, Fpu):
                yield from depthwise.kernels(layer, engine)


@cache
def _engine(cpu: Cpu) -> Engine:
    if cpu.has(Feature.MVE_FLOAT):
        return Helium()
    return Fpu(fuses=cpu.name.partition("+")[0] not in _SLOW_TO_FUSE) if cpu.has(Feature.FPU) else Plain()
