"""Tiles in C, for any CPU. Neighbouring sums take neighbouring weights, so a compiler can make vectors of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.ir.layers import Conv
from onnx2c.kernels.floats.tile import Function, Tile, weight_blocks
from onnx2c.kernels.kernel import Unit
from onnx2c.kernels.templates import render

_BLOCKS = {1: (16, 8), 2: (8,), 3: (8,), 4: (4,)}  # at most 24 sums: six vectors, or most of a scalar FPU's registers


class Plain:
    name = "plain"
    requires = ""

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        return () if is_depthwise else _BLOCKS.get(pixels, ())

    def cycles(self, tile: Tile) -> float:
        def of_block(block: int) -> float:
            step = tile.pixels * block + block * (1 + tile.epilogue.is_scaled) + tile.pixels + 4
            return tile.runs * (3 * tile.pixels + 6 + tile.depth * step) + 6 * tile.pixels * block

        return tile.groups * sum(number * of_block(block) for block, number in tile.blocks)

    def function(self, tile: Tile) -> Function:
        sums = [tile.pixels * block for block, _ in tile.blocks]
        return Function(
            lambda unit: unit.function("tile", render("floats/tile.c.j2", tile=tile)),
            code_bytes=80 + sum(80 + 28 * number for number in sums),
            stack_bytes=360,
        )

    def store_weights(self, unit: Unit, layer: Conv, block: int) -> str:
        weights = np.concatenate([weights.ravel() for _, weights in weight_blocks(layer, block)])
        arrays = {"weights": weights, "bias": layer.bias, "scales": layer.scales}
        return ", ".join(unit.constant(hint, array) for hint, array in arrays.items() if array is not None)
