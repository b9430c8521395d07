"""Which kernels can run a layer on a CPU: where layers, algorithms and instruction sets meet.

Each algorithm gives every variant that it has for the layer: none, or several that trade speed, RAM and flash.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import singledispatch
from typing import Any

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import FLOAT16, INT8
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
from onnx2c.kernels import add, channelwise, fourier, portable, products, softmax, sparse, winograd
from onnx2c.kernels.convolution import FixedConv
from onnx2c.kernels.depthwise import dsp as dsp_depthwise
from onnx2c.kernels.depthwise import fpu as fpu_depthwise
from onnx2c.kernels.depthwise import narrow, sliding
from onnx2c.kernels.gemm import blocked, mac16, pairs, rounded_blocks, single
from onnx2c.kernels.gemm import dsp as dsp_gemm
from onnx2c.kernels.gemm import floats as float_gemm
from onnx2c.kernels.gemm.floats.fpu import FpuTiles
from onnx2c.kernels.gemm.floats.plain import PlainTiles
from onnx2c.kernels.gemm.floats.tile import Engine
from onnx2c.kernels.gemm.floats.xtensa import XtensaTiles
from onnx2c.kernels.isa import scalar_isa
from onnx2c.kernels.isa.dsp import DIALECT as DSP_DIALECT
from onnx2c.kernels.isa.mve.offers import Helium
from onnx2c.kernels.isa.pie.offers import PieUnit
from onnx2c.kernels.isa.vector import VectorUnit
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.maps.scaled_sums import SumLoop, Thumb2SumLoop
from onnx2c.kernels.products import dsp as dsp_products
from onnx2c.kernels.products import fpu as fpu_products
from onnx2c.kernels.products import mac16 as mac16_products
from onnx2c.kernels.reduce import dsp as dsp_reduce
from onnx2c.kernels.shared import dsp as shared_dsp
from onnx2c.kernels.shared import floats as shared_floats
from onnx2c.target.cpu import Cpu, Feature

_VECTOR_UNITS: dict[Feature, type[VectorUnit]] = {Feature.MVE: Helium, Feature.PIE: PieUnit}

# On Xtensa each frame of C has 32 bytes for a window of registers, and a kernel's calls go up to four deep.
_WINDOWS_STACK_BYTES = 4 * 32


def vector_unit(cpu: Cpu) -> VectorUnit:
    return next((unit for feature, unit in _VECTOR_UNITS.items() if cpu.has(feature)), VectorUnit)(cpu)


def sum_loop(cpu: Cpu) -> type[SumLoop[Any]] | None:
    return vector_unit(cpu).sum_loop() or (Thumb2SumLoop if cpu.has(Feature.THUMB2) else None)


def kernels_for(layer: Layer, cpu: Cpu) -> list[Kernel]:
    """The portable kernel comes first. It takes any `count` and the least scratch, so it can stand in for others."""
    is_empty = not (upper(layer.source.size) and upper(layer.result.size))
    found = [portable.kernel(layer, cpu), *([] if is_empty else _tuned(layer, cpu))]
    if cpu.has(Feature.XTENSA):
        return [replace(kernel, stack_bytes=kernel.stack_bytes + _WINDOWS_STACK_BYTES) for kernel in found]
    return found


@singledispatch
def _tuned(layer: Layer, cpu: Cpu) -> Iterator[Kernel]:
    return iter(())


@_tuned.register
def _convolution(layer: Conv, cpu: Cpu) -> Iterator[Kernel]:
    yield from sparse.kernels(layer, cpu, vector_unit(cpu).float_lanes().dialect)
    if not layer.is_integer:
        yield from _float_convolution(layer, cpu)
        return
    if conv := FixedConv.of(layer):
        vectors = vector_unit(cpu)
        if layer.is_depthwise:
            yield from _both(vectors, vectors.depthwise(conv), _depthwise(conv, cpu))
        else:
            yield from _both(vectors, vectors.convolutions(conv), _gemm(conv, cpu))
    if cpu.has(Feature.DSP):
        yield from shared_dsp.kernels(layer, cpu)


def _both(vectors: VectorUnit, in_vectors: Iterable[Kernel], in_scalars: Iterator[Kernel]) -> Iterator[Kernel]:
    found = list(in_vectors)
    yield from found
    if not (found and vectors.replaces_scalars):
        yield from in_scalars


def _gemm(conv: FixedConv, cpu: Cpu) -> Iterator[Kernel]:
    if cpu.has(Feature.DSP):
        yield from dsp_gemm.kernels(conv, cpu)
        if not conv.layer.is_replaceable:  # it would more than triple every update
            yield from winograd.kernels(conv, cpu)
    elif cpu.has(Feature.MAC16) and (found := list(mac16.kernels(conv, cpu))):
        yield from found
    else:
        yield from single.kernels(conv, scalar_isa(cpu), cpu)
        yield from pairs.kernels(conv, scalar_isa(cpu), cpu)


def _depthwise(conv: FixedConv, cpu: Cpu) -> Iterator[Kernel]:
    if cpu.has(Feature.DSP):
        yield from dsp_depthwise.kernels(conv, cpu)
        yield from narrow.kernels(conv, cpu)
    else:
        yield from sliding.kernels(conv, scalar_isa(cpu), cpu)


def _float_convolution(layer: Conv, cpu: Cpu) -> Iterator[Kernel]:
    if cpu.has_soft_float or layer.padding != 0:  # library calls take all the time, however the loops are laid out
        return
    vectors = vector_unit(cpu)
    yield from float_gemm.kernels(layer, cpu, vectors.float_tiles() or _float_tiles(layer, cpu))
    if shared_floats.skips_padding_safely(layer):
        yield shared_floats.kernel(layer, cpu)
        if layer.is_depthwise:
            yield from channelwise.kernels(layer, cpu, vectors.float_lanes())
        if layer.is_depthwise and cpu.has(Feature.THUMB2) and not vectors.has_floats:
            yield from fpu_depthwise.kernels(layer, cpu)


def _float_tiles(layer: Conv, cpu: Cpu) -> Engine:
    if cpu.has(Feature.XTENSA_LOOPS) and layer.weights.dtype != FLOAT16:  # It has no instruction to widen those.
        return XtensaTiles(cpu.timing)
    return FpuTiles(cpu.timing) if cpu.has(Feature.THUMB2) else PlainTiles(cpu)


@_tuned.register
def _pool(layer: Pool, cpu: Cpu) -> Iterator[Kernel]:
    has_assembly = layer.source.dtype == INT8 and not (layer.is_mean and layer.is_replaceable)
    vectors = vector_unit(cpu)
    if has_assembly:
        yield from vectors.pools(layer)
    if cpu.has(Feature.DSP) and has_assembly:
        yield from dsp_reduce.pools(layer, cpu)
    else:
        yield from channelwise.kernels(layer, cpu, vectors.float_lanes())


@_tuned.register
def _channel_sum(layer: ChannelSum, cpu: Cpu) -> Iterator[Kernel]:
    vectors = vector_unit(cpu)
    yield from vectors.channel_sums(layer)
    if cpu.has(Feature.DSP) and layer.source.dtype == INT8:
        yield from dsp_reduce.channel_sums(layer, cpu)
    else:
        yield from channelwise.kernels(layer, cpu, vectors.float_lanes())


@_tuned.register
def _add(layer: Add, cpu: Cpu) -> Iterator[Kernel]:
    if isa := scalar_isa(cpu):
        vectors = vector_unit(cpu)
        yield from _both(vectors, vectors.adds(layer), add.scalar(layer, isa, cpu))


@_tuned.register
def _blocked_dense(layer: BlockedDense, cpu: Cpu) -> Iterator[Kernel]:
    dialect = vector_unit(cpu).float_lanes().dialect
    if not layer.rounds_source:
        yield from blocked.kernels(layer, cpu, dialect)
    elif dialect.is_vector or cpu.has(Feature.DSP):
        yield rounded_blocks.kernel(layer, cpu, dialect if dialect.is_vector else DSP_DIALECT)


@_tuned.register(Attention)
@_tuned.register(MatMul)
def _products(layer: Attention | MatMul, cpu: Cpu) -> Iterator[Kernel]:
    if family := vector_unit(cpu).products(layer.is_integer):
        yield products.kernel(layer, cpu, family)
    elif layer.is_integer and cpu.has(Feature.DSP):
        yield products.kernel(layer, cpu, dsp_products.DSP)
    elif layer.is_integer and cpu.has(Feature.MAC16):
        yield products.kernel(layer, cpu, mac16_products.MAC16)
    elif not layer.is_integer and cpu.has(Feature.FPU | Feature.THUMB2):
        yield products.kernel(layer, cpu, fpu_products.family(cpu, has_dsp=cpu.has(Feature.DSP)))


@_tuned.register
def _normalization(layer: Normalization, cpu: Cpu) -> Iterator[Kernel]:
    yield from vector_unit(cpu).normalizations(layer)


@_tuned.register
def _softmax(layer: Softmax, cpu: Cpu) -> Iterator[Kernel]:
    yield from softmax.kernels(layer, cpu)
    yield from vector_unit(cpu).softmaxes(layer)


@_tuned.register
def _spectrum(layer: Spectrum, cpu: Cpu) -> Iterator[Kernel]:
    yield from vector_unit(cpu).spectra(layer)
    if cpu.has(Feature.FPU | Feature.THUMB2):
        yield from fourier.unfused(layer, cpu)
