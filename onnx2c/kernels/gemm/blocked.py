"""Dense layers with a scale for each block, in C. Each weight becomes a float once for a tile of pixels.

A filter's weights lie in groups of eight. As nibbles, a group's first four are the low halves of its bytes and the
rest the high halves, so that four bytes give two vectors in the order of the inputs.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnx2c.emit.unit import Unit
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8, INT16
from onnx2c.ir.layers import BlockedDense
from onnx2c.ir.layers.blocked_dense import GROUP
from onnx2c.kernels.gemm import rounded_blocks
from onnx2c.kernels.isa.dialect import PLAIN, Dialect
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.kernels.weights import nibbles
from onnx2c.target.cpu import Cpu

_PIXELS = 3


def portable(layer: BlockedDense, cpu: Cpu) -> Kernel:
    return rounded_blocks.kernel(layer, cpu, PLAIN) if layer.rounds_source else _kernel(layer, cpu, PLAIN, 1)


def kernels(layer: BlockedDense, cpu: Cpu, dialect: Dialect) -> Iterator[Kernel]:
    """These kernels are for a layer that does not round its source."""
    if dialect.is_vector:
        yield _kernel(layer, cpu, dialect, 1)
    if upper(layer.result.shape[1] * layer.result.shape[2]) > 1:
        yield _kernel(layer, cpu, dialect, _PIXELS)


def _kernel(layer: BlockedDense, cpu: Cpu, dialect: Dialect, pixels: int) -> Kernel:
    most, width = 2 ** (layer.weight_bits - 1) - 1, layer.result.shape[2]
    has_offsets = layer.has_offsets
    band = pixels if width == 1 else 1

    def write(unit: Unit) -> str:
        tops = np.maximum.reduceat(layer.weights, np.arange(0, layer.channels, layer.block), axis=1)
        offsets = (tops.astype(INT16) - most) * has_offsets
        codes = (layer.weights - np.repeat(offsets, layer.block, axis=1)[:, : layer.channels]).astype(INT8)
        codes = nibbles(codes.reshape(-1, 2, GROUP // 2), 1) if layer.weight_bits == 4 else codes
        dialect.include(unit)
        return render(
            "gemm/blocked.c.j2",
            layer=layer,
            unit=unit,
            pixels=pixels,
            dialect=dialect,
            weights=unit.weights("weights", codes),
            offsets=unit.weights("weight_offsets", offsets) if has_offsets else None,
        )

    unpacking = (layer.weight_bits == 4) * 1.5 + has_offsets
    if dialect.is_vector:
        weight = cpu.cycles(vector_access=0.5 + pixels, vector_alu=unpacking, vector_multiply=1.5 * (1 + pixels))
        weight /= dialect.lanes
    else:
        weight = cpu.cycles(load=0.5, alu=unpacking, float=2, float_load=pixels * 0.6, float_multiply_add=pixels)
    block = cpu.cycles(float_load=1, float_multiply_add=pixels, float=pixels, alu=4, branch=2)
    tile = layer.weights.size * (weight + cpu.cycles(alu=2 + pixels, branch=1) / GROUP) + layer.scales.size * block
    tile += layer.out_channels * pixels * cpu.cycles(float=2 * dialect.lanes, float_store=1, alu=4)
    return Kernel(
        name=f"{dialect.name} blocked {pixels}x1",
        write=write,
        cycles=lambda count: tile * -(-count * upper(width) // pixels),
        code_bytes=300 + 200 * pixels,
        weight_bytes=layer.weights.size * layer.weight_bits // 8
        + layer.scales.size * (4 + 2 * has_offsets)
        + layer.bias.nbytes,
        band=band,
        stack_bytes=256,
        requires=dialect.requires,
    )
