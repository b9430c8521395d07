"""Dense layers with a scale for each block, which round their input so that they can multiply in integers.

Every dialect reads the same weights: for each tile of filters and each block, one filter's codes after the other's.
A dialect stores the levels of the input in the order in which its instructions unpack those codes.
"""

from __future__ import annotations

import numpy as np

from onnx2c.emit.unit import Unit
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT8, INT16, UINT8, Array
from onnx2c.ir.layers import BlockedDense
from onnx2c.kernels.isa.dialect import PLAIN, Dialect
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.kernels.weights import nibbles, padded
from onnx2c.target.cpu import Cpu

_TILE = 4  # filters
_SHORT_RUN, _LONG_RUN = 16, 32  # inputs in one pass of the innermost loop


def kernel(layer: BlockedDense, cpu: Cpu, dialect: Dialect) -> Kernel:
    blocks, tiles = layer.scales.shape[1], -(-layer.out_channels // _TILE)
    span = -(-layer.block // _SHORT_RUN) * _SHORT_RUN  # of a block, with the zeros that fill it
    run = _SHORT_RUN if span % _LONG_RUN else _LONG_RUN
    level_bytes = 1 if dialect.is_vector or dialect is PLAIN else 2

    def write(unit: Unit) -> str:
        dialect.include(unit)
        codes, zero_points = _codes(layer, span)
        return render(
            "gemm/rounded_blocks.c.j2",
            layer=layer,
            unit=unit,
            dialect=dialect,
            tile=_TILE,
            span=span,
            run=run,
            weights=unit.weights("weights", _tiled(codes).ravel().view("<u4")),
            scales=unit.weights("scales", _tiled(layer.scales)),
            zero_points=unit.weights("zero_points", _tiled(zero_points)) if layer.has_offsets else None,
        )

    tile_block = span * _product_cycles(layer, cpu, dialect) + _scaling_cycles(cpu, dialect)
    rounding = layer.channels * cpu.cycles(float_load=1, float=2, float_move=1, load=1, alu=5, store=1)
    rounding += blocks * cpu.cycles(float_divide=1, float=2, alu=20, branch=span / 4)
    finish = layer.out_channels * cpu.cycles(float_load=2, float=1, float_store=2, alu=3, branch=1)
    pixel = rounding + tiles * blocks * tile_block + finish
    codes = tiles * _TILE * blocks * span * layer.weight_bits // 8
    return Kernel(
        name=f"{dialect.name} blocked int8 1x{_TILE}",
        write=write,
        cycles=lambda count: pixel * count * upper(layer.result.shape[2]),
        code_bytes=900 + (run * 20 if level_bytes == 2 else 0),
        weight_bytes=codes + tiles * _TILE * blocks * (4 + layer.has_offsets) + layer.bias.nbytes,
        scratch_bytes=blocks * (8 + span * level_bytes),
        stack_bytes=224 + dialect.stack_bytes,
        requires=dialect.requires,
    )


def _codes(layer: BlockedDense, span: int) -> tuple[Array, Array]:
    """The bytes of each filter and block, and what to take from each code. Nibbles are unsigned, and bytes signed."""
    weights = padded(layer.weights.astype(INT16), layer.block).reshape(layer.out_channels, -1, layer.block)
    is_packed = layer.weight_bits == 4
    if layer.has_offsets:
        zero_points = np.minimum((15 if is_packed else 127) - weights.max(axis=2), 127)
    else:
        zero_points = np.full(weights.shape[:2], 8 if is_packed else 0)
    codes = padded(weights + zero_points[..., None], span).astype(UINT8)
    return nibbles(codes & 15, 2) if is_packed else codes, zero_points.astype(INT8)


def _tiled(array: Array) -> Array:
    """From [filter, block, ...] to [tile, block, filter of the tile, ...]."""
    whole = np.pad(array, [(0, -len(array) % _TILE)] + [(0, 0)] * (array.ndim - 1))
    return np.ascontiguousarray(whole.reshape(-1, _TILE, *array.shape[1:]).swapaxes(1, 2))


def _product_cycles(layer: BlockedDense, cpu: Cpu, dialect: Dialect) -> float:
    """The cycles to multiply one input by a tile of filters."""
    words = _TILE * layer.weight_bits / 32
    if dialect.is_vector:
        unpacking = _TILE if layer.weight_bits == 4 else 0
        return cpu.cycles(vector_access=1 + 4 * words, vector_alu=unpacking, vector_multiply=_TILE) / 16
    if dialect is PLAIN:
        return cpu.cycles(load=1 + 4 * words, alu=_TILE + 1, multiply_add=_TILE, branch=0.5)
    return cpu.cycles(load=0.35 + words, alu=_TILE / 2, multiply_add=_TILE / 2)


def _scaling_cycles(cpu: Cpu, dialect: Dialect) -> float:
    """The cycles to scale one block's sums for a tile of filters."""
    if dialect.is_vector:
        return cpu.cycles(vector_access=1, vector_alu=3, vector_multiply=3, load=2, alu=6, branch=1)
    return _TILE * cpu.cycles(float_load=1, float_move=1, float=2, float_multiply_add=1, alu=2) + cpu.cycles(branch=1)
