"""Which kernels can run a layer on a CPU: where layers, algorithms and instruction sets meet.

Each algorithm gives every variant that it has for the layer: none, or several that trade speed, RAM and flash.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import singledispatch

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8
from onnx2c.ir.layers import (
    Add,
    Attention,
    BlockedDense,
    ChannelSum,
    Conv,
    Layer,
    MatMul,
    Normalization,
    Pool,
    Softmax,
    Spectrum,
)
from onnx2c.kernels import add, channelwise, fourier, normalization, portable, products, softmax, sparse, winograd
from onnx2c.kernels.convolution import FixedConv
from onnx2c.kernels.depthwise import dsp as dsp_depthwise
from onnx2c.kernels.depthwise import fpu as fpu_depthwise
from onnx2c.kernels.depthwise import helium as helium_depthwise
from onnx2c.kernels.depthwise import sliding
from onnx2c.kernels.gemm import blocked, pairs, single
from onnx2c.kernels.gemm import dsp as dsp_gemm
from onnx2c.kernels.gemm import floats as float_gemm
from onnx2c.kernels.gemm import helium as helium_gemm
from onnx2c.kernels.isa import scalar_isa
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.reduce import dsp as dsp_reduce
from onnx2c.kernels.reduce import helium as helium_reduce
from onnx2c.kernels.shared import dsp as shared_dsp
from onnx2c.kernels.shared import floats as shared_floats
from onnx2c.target.cpu import Cpu, Feature


def kernels_for(layer: Layer, cpu: Cpu) -> list[Kernel]:
    """The portable kernel comes first. It takes any `count` and the least scratch, so it can stand in for others."""
    is_empty = not (upper(layer.source.size) and upper(layer.result.size))
    return [portable.kernel(layer, cpu), *([] if is_empty else _tuned(layer, cpu))]


@singledispatch
def _tuned(layer: Layer, cpu: Cpu) -> Iterator[Kernel]:
    return iter(())


@_tuned.register
def _convolution(layer: Conv, cpu: Cpu) -> Iterator[Kernel]:
    yield from sparse.kernels(layer, cpu)
    if not layer.is_integer:
        yield from _float_convolution(layer, cpu)
        return
    if conv := FixedConv.of(layer):
        yield from (_depthwise if layer.is_depthwise else _gemm)(conv, cpu)
    if cpu.has(Feature.DSP):
        yield from shared_dsp.kernels(layer, cpu)


def _gemm(conv: FixedConv, cpu: Cpu) -> Iterator[Kernel]:
    if cpu.has(Feature.MVE):
        yield from helium_gemm.kernels(conv, cpu)
    elif cpu.has(Feature.DSP):
        yield from dsp_gemm.kernels(conv, cpu)
        if not conv.layer.is_replaceable:  # it would more than triple every update
            yield from winograd.kernels(conv, cpu)
    else:
        yield from single.kernels(conv, scalar_isa(cpu), cpu)
        yield from pairs.kernels(conv, scalar_isa(cpu), cpu)


def _depthwise(conv: FixedConv, cpu: Cpu) -> list[Kernel]:
    found = list(helium_depthwise.kernels(conv, cpu)) if cpu.has(Feature.MVE) else []
    if cpu.has(Feature.DSP):
        return found or list(dsp_depthwise.kernels(conv, cpu))
    return list(sliding.kernels(conv, scalar_isa(cpu), cpu))


def _float_convolution(layer: Conv, cpu: Cpu) -> Iterator[Kernel]:
    if cpu.has_soft_float or layer.padding != 0:  # library calls take all the time, however the loops are laid out
        return
    yield from float_gemm.kernels(layer, cpu)
    if shared_floats.skips_padding_safely(layer):
        yield shared_floats.kernel(layer, cpu)
        if layer.is_depthwise:
            yield from channelwise.kernels(layer, cpu)
        if layer.is_depthwise and cpu.has(Feature.THUMB2) and not cpu.has(Feature.MVE_FLOAT):
            yield from fpu_depthwise.kernels(layer, cpu)


@_tuned.register
def _pool(layer: Pool, cpu: Cpu) -> Iterator[Kernel]:
    has_assembly = layer.source.dtype == INT8 and not (layer.is_mean and layer.is_replaceable)
    if cpu.has(Feature.MVE) and has_assembly:
        yield helium_reduce.pool(layer, cpu)
    if cpu.has(Feature.DSP) and has_assembly:
        yield from dsp_reduce.pools(layer, cpu)
    else:
        yield from channelwise.kernels(layer, cpu)


@_tuned.register
def _channel_sum(layer: ChannelSum, cpu: Cpu) -> Iterator[Kernel]:
    if cpu.has(Feature.MVE) and layer.is_integer:
        yield helium_reduce.channel_sum(layer, cpu)
    if cpu.has(Feature.DSP) and layer.source.dtype == INT8:
        yield from dsp_reduce.channel_sums(layer, cpu)
    else:
        yield from channelwise.kernels(layer, cpu)


@_tuned.register
def _add(layer: Add, cpu: Cpu) -> Iterator[Kernel]:
    if cpu.has(Feature.MVE):
        yield add.helium(layer, cpu)
    elif isa := scalar_isa(cpu):
        yield from add.scalar(layer, isa, cpu)


_tuned.register(BlockedDense, blocked.kernels)
_tuned.register(Attention, products.kernels)
_tuned.register(MatMul, products.kernels)
_tuned.register(Normalization, normalization.kernels)
_tuned.register(Softmax, softmax.kernels)
_tuned.register(Spectrum, fourier.kernels)
