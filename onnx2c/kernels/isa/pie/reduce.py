"""Pools and sums of channels, 16 channels at a time. Rows may have any width, a formula too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Address
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8, INT32
from onnx2c.ir.layers import ChannelSum, Pool
from onnx2c.kernels.isa.pie.code import MOST_WEIGHT_IN_LANE, VECTOR_BYTES, Pie, alignments, grain
from onnx2c.kernels.isa.scalar import Pointer
from onnx2c.kernels.isa.xtensa.core import QACC
from onnx2c.kernels.kernel import Alignment, Kernel
from onnx2c.kernels.reduce import vectors
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu


def pools(layer: Pool, cpu: Cpu) -> Iterator[Kernel]:
    taps = layer.rows.taps * layer.columns.taps
    if layer.is_mean and taps > MOST_WEIGHT_IN_LANE:
        return
    for alignment in alignments(layer.channels):
        function = _pool_function(layer, grain(layer.channels, alignment), taps, cpu)
        yield vectors.pool("pie pool", layer, cpu, function, Pie.requires, alignment)


def _pool_function(layer: Pool, grain: int, expected_pixels: int, cpu: Cpu) -> Function:
    code = Pie("pool", vectors.POOL_PARAMETERS, cpu.timing)
    pixels, count, _, multiplier = code.arguments
    out, channel = Pointer(code, code.arguments[2]), code.constant(0)
    scaling = Scaling.of(layer, layer.requantization)
    if layer.is_mean:
        slot, ones = code.lane_slot(), code.splat(code.constant(1))
        bias = code.multiply(code.constant(-layer.zero_point), count)
    else:
        low, high = (code.splat(code.constant(bound)) for bound in (scaling.low, scaling.high))
    for channels, blocks in groups_of(VECTOR_BYTES, layer.channels):
        with code.repeat(blocks):
            next_pixel = code.copy(pixels)
            if layer.is_mean:
                code("ee.zero.qacc", QACC)
            else:
                top = code.vector("ee.vmax.s8", low, low)
            with code.counted(code.copy(count), expected_pixels):
                pixel = code.load_word(Address(next_pixel))
                code.add(next_pixel, 4)
                inputs = code.load_vector(Pointer(code, code.operate("add", pixel, channel)), 0, grain, channels)
                if layer.is_mean:
                    code("ee.vmulas.s8.qacc", QACC, inputs, ones)
                else:
                    code("ee.vmax.s8", top, top, inputs)
            if layer.is_mean:
                code.store_lanes(slot)
                for lane, total in enumerate(code.lanes(slot, channels)):
                    out.store(INT8, code.requantize(code.operate("add", total, bias), [multiplier], scaling), lane)
            else:
                code.store_vector(code.vector("ee.vmin.s8", top, high), out, 0, grain, channels)
            out.restart_at(channels)
            code.add(channel, channels)
    return code.finish()


def channel_sums(layer: ChannelSum, cpu: Cpu) -> Iterator[Kernel]:
    if layer.source.dtype == INT8 and upper(layer.source.shape[2]) <= MOST_WEIGHT_IN_LANE:
        yield from (_channel_sum(layer, alignment, cpu) for alignment in alignments(layer.channels))


def _channel_sum(layer: ChannelSum, alignment: Alignment, cpu: Cpu) -> Kernel:
    width = layer.source.shape[2]
    code = Pie("channel_sum", vectors.SUM_PARAMETERS, cpu.timing)
    row, sums, pixels = code.arguments
    slot, ones = code.lane_slot(), code.splat(code.constant(1))
    for channels, blocks in groups_of(VECTOR_BYTES, layer.channels):
        with code.repeat(blocks):
            source = Pointer(code, code.copy(row))
            code("ee.zero.qacc", QACC)
            with code.counted(code.copy(pixels), upper(width)):
                inputs = code.load_vector(source, 0, grain(layer.channels, alignment), channels)
                source.restart_at(layer.channels)
                code("ee.vmulas.s8.qacc", QACC, inputs, ones)
            code.store_lanes(slot)
            for lane, total in enumerate(code.lanes(slot, channels)):
                address = Address(sums, 4 * lane)
                code.store(INT32, code.operate("add", total, code.load_word(address)), address)
            code.add(sums, 4 * channels)
            code.add(row, channels)
    kernel = vectors.channel_sum("pie channel sum", layer, cpu, code.finish(), Pie.requires)
    return replace(kernel, alignment=alignment)
