"""The loops of a tile in assembly, around the arithmetic that an FPU or a vector unit supplies."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

import numpy as np

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Address, Register
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers import Conv
from onnx2c.kernels.gemm.floats.tile import TIMED_TILES, FloatTile, packing
from onnx2c.kernels.isa.scalar import Scalar
from onnx2c.kernels.isa.thumb import LOW
from onnx2c.target.timing import Timing

MOST_PIXELS = 5
_OVERREAD_WORDS = 3  # a vector load of a last, single weight

_Code = TypeVar("_Code", bound=Scalar)
Sums = Sequence[Sequence[Register]]  # by pixel


def store_records(unit: Unit, layer: Conv, block: int) -> str:
    """Floats stay floats in the C, where the portable stand-in can read them too."""
    words = packing(layer, block).packed().view("<f4" if layer.weights.dtype == FLOAT else "<u4")
    return unit.weights("weights", np.pad(words, (0, _OVERREAD_WORDS)))


@dataclass(frozen=True)
class Assembler(abc.ABC, Generic[_Code]):
    """An `Engine`. In each step, `weights` points at what it reads first, and is left after what it reads last."""

    timing: Timing
    isa: ClassVar[type[Scalar]]

    @abc.abstractmethod
    def step_effort(self, tile: FloatTile, block: int) -> float:
        """The effort of one step, which takes one input of each pixel."""

    @abc.abstractmethod
    def start(self, code: _Code, tile: FloatTile, block: int, weights: Register) -> Sums: ...

    @abc.abstractmethod
    def accumulate(
        self, code: _Code, tile: FloatTile, block: int, sums: Sums, inputs: Sequence[Register], weights: Register
    ) -> None:
        """Add one run, or for a depthwise tile one tap. `inputs` point at it, and may be changed."""

    @abc.abstractmethod
    def finish(self, code: _Code, tile: FloatTile, block: int, sums: Sums, weights: Register) -> None:
        """Scale and clamp the sums."""

    @abc.abstractmethod
    def store(self, code: _Code, block: int, totals: Sequence[Register], out: Register) -> None: ...

    def effort(self, tile: FloatTile) -> float:
        def of_block(block: int) -> float:
            run = 3 * tile.pixels + 6 + tile.depth * self.step_effort(tile, block)
            return 12 + tile.runs * run + tile.pixels * (2 + block * (2 + 2 * len(tile.epilogue.bounds)))

        return 12 + tile.groups * sum(number * of_block(block) for block, number in tile.blocks)

    def store_weights(self, unit: Unit, layer: Conv, block: int) -> str:
        return store_records(unit, layer, block)

    def function(self, tile: FloatTile) -> Function:
        parameters = ["const float *const *table", "float *out", "int32_t tiles", "const void *weights"]
        code: _Code = self.isa("tile", parameters, self.timing)  # type: ignore[assignment]
        (table, out), (tiles_left, first_weights) = code.arguments[:2], map(code.stored, code.arguments[2:])
        offset = code.constant(0)
        with code.loop(TIMED_TILES) as again:
            weights = code.copy(code.load_word(first_weights), LOW)
            with code.repeat(tile.groups, code.slot()):
                for block, number in tile.blocks:
                    with code.repeat(number, code.slot()):
                        self._block(code, tile, block, table, offset, weights, out)
                code.add(offset, 4 * tile.depth if tile.groups > 1 else 0)
            code.add(offset, 4 * (tile.pixels * tile.step - tile.walked))
            code.add(table, 0 if tile.step else 4 * tile.pixels * tile.runs)
            code.add(out, 4 * (tile.pixels - 1) * tile.channels)
            code.count(code.load_word(tiles_left), -1, again, tiles_left)
        return code.finish()

    def _block(
        self,
        code: _Code,
        tile: FloatTile,
        block: int,
        table: Register,
        offset: Register,
        weights: Register,
        out: Register,
    ) -> None:
        sums = self.start(code, tile, block, weights)
        with code.repeat(tile.runs):
            inputs = [code.load_word(Address(table, 4 * pixel * tile.runs)) for pixel in range(tile.pixels)]
            for pointer in inputs if tile.step or tile.walked else ():
                code.add(pointer, offset)
            self.accumulate(code, tile, block, sums, inputs, weights)
            code.add(table, 4 if tile.runs > 1 else 0)
        code.add(table, -4 * tile.runs if tile.runs > 1 else 0)
        code.add(weights, tile.epilogue.gap(tile.runs * tile.depth, block))
        code.note_weights(tile.epilogue.layout(tile.runs * tile.depth, block).size)
        self.finish(code, tile, block, sums, weights)
        for pixel, totals in enumerate(sums):
            self.store(code, block, totals, code.operate("add", out, 4 * pixel * tile.channels) if pixel else out)
        code.add(out, 4 * block)
        code.add(offset, 4 * block if tile.is_depthwise else 0)
