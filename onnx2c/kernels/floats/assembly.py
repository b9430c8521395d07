"""The loops of a tile in Thumb-2, around the arithmetic that an FPU or Helium supplies."""

from __future__ import annotations

import abc
from collections.abc import Sequence

import numpy as np

from onnx2c.ir.dtypes import FLOAT, Array
from onnx2c.ir.layers import Conv
from onnx2c.kernels.floats.tile import Epilogue, Function, Tile, weight_blocks
from onnx2c.kernels.kernel import Unit
from onnx2c.kernels.routine import Routine

GNU_THUMB2 = "defined(__GNUC__) && defined(__ARMEL__) && defined(__thumb2__)"

TABLE, OUT, OFFSET, WEIGHTS = "r0", "r1", "r2", "r3"
PIXELS = ("r4", "r5", "r6", "r7", "r8")
SPARES = ("r9", "r10", "r11")
_RUNS = "r12"

_OVERREAD_BYTES = 12  # a vector load of a last, single weight


class Assembler(abc.ABC):
    """An `Engine`. Each block's constants are one stream: bias and weights, or integer weights, scales and bias."""

    @abc.abstractmethod
    def step_cycles(self, tile: Tile, block: int) -> float:
        """For one input of each pixel."""

    @abc.abstractmethod
    def sum_cycles(self, epilogue: Epilogue) -> float:
        """To start, finish and store one sum."""

    @abc.abstractmethod
    def registers(self, tile: Tile) -> int:
        """How many of s0..s31 it overwrites."""

    @abc.abstractmethod
    def start(self, code: Routine, tile: Tile, block: int) -> None: ...

    @abc.abstractmethod
    def accumulate(self, code: Routine, tile: Tile, block: int) -> None:
        """Add one run, from `PIXELS`. It may count in lr."""

    @abc.abstractmethod
    def accumulate_depthwise(self, code: Routine, tile: Tile, block: int) -> None:
        """Add one tap, from `PIXELS`."""

    @abc.abstractmethod
    def finish(self, code: Routine, tile: Tile, block: int) -> None:
        """Scale and clamp the sums."""

    @abc.abstractmethod
    def store(self, code: Routine, tile: Tile, block: int, pixel: int, address: str) -> None: ...

    def cycles(self, tile: Tile) -> float:
        def of_block(block: int) -> float:
            run = 3 * tile.pixels + 6 + tile.depth * self.step_cycles(tile, block)
            return 12 + tile.runs * run + tile.pixels * (2 + block * self.sum_cycles(tile.epilogue))

        return 12 + tile.groups * sum(number * of_block(block) for block, number in tile.blocks)

    def store_weights(self, unit: Unit, layer: Conv, block: int) -> str:
        parts: list[Array] = []
        for channels, weights in weight_blocks(layer, block):
            flat = weights.ravel()
            if layer.scales is None:
                parts += [layer.bias[channels], flat]
            else:
                words = np.pad(flat, (0, -flat.nbytes % 4 // flat.itemsize))
                parts += [words, np.concatenate([layer.scales[channels], layer.bias[channels]]).view(flat.dtype)]
        parts.append(np.zeros(_OVERREAD_BYTES // layer.weights.itemsize, layer.weights.dtype))
        return unit.constant("weights", np.concatenate(parts))

    def function(self, tile: Tile) -> Function:
        code = Routine("tile", "const float *const *table, float *out, int32_t tiles, const void *weights")
        tiles, weights, groups, blocks = (code.slot() for _ in range(4))
        code(f"str r2, {tiles}", f"str r3, {weights}", f"movs {OFFSET}, #0")
        saved = SavedRegisters(code, self.registers(tile))
        with code.while_unequal(1):
            code(f"ldr {WEIGHTS}, {weights}")
            with code.repeat(tile.groups, groups, SPARES[0]):
                for block, number in tile.blocks:
                    with code.repeat(number, blocks, SPARES[0]):
                        self._block(code, tile, block)
                code.add(OFFSET, 4 * tile.depth if tile.groups > 1 else 0)
            code.add(OFFSET, 4 * (tile.pixels * tile.step - tile.walked))
            code.add(TABLE, 0 if tile.step else 4 * tile.pixels * tile.runs)
            code.add(OUT, 4 * (tile.pixels - 1) * tile.channels)
            code(f"ldr r4, {tiles}", "subs r4, #1", f"str r4, {tiles}")
        saved.restore()
        return Function(code.define, code.code_bytes, code.stack_bytes)

    def _block(self, code: Routine, tile: Tile, block: int) -> None:
        self.start(code, tile, block)
        with code.repeat(tile.runs, _RUNS):
            pointers = PIXELS[: tile.pixels]
            for pixel, pointer in enumerate(pointers):
                code(f"ldr {pointer}, [{TABLE}, #{4 * pixel * tile.runs}]")
            if tile.step or tile.walked:
                code(*(f"add {pointer}, {OFFSET}" for pointer in pointers))
            (self.accumulate_depthwise if tile.is_depthwise else self.accumulate)(code, tile, block)
            code.add(TABLE, 4 if tile.runs > 1 else 0)
        code.add(TABLE, -4 * tile.runs if tile.runs > 1 else 0)
        if tile.epilogue.is_scaled:
            code.add(WEIGHTS, -tile.runs * tile.depth * block * tile.epilogue.weight_bytes % 4)
        self.finish(code, tile, block)
        code(f"mov {SPARES[0]}, {OUT}")
        for pixel in range(tile.pixels):
            code.add(SPARES[0], 4 * tile.channels if pixel else 0)
            self.store(code, tile, block, pixel, SPARES[0])
        code.add(OUT, 4 * block)
        code.add(OFFSET, 4 * block if tile.is_depthwise else 0)


class SavedRegisters:
    """Keeps the caller's s16..s31, as far as they are overwritten, in the last slots of the frame."""

    def __init__(self, code: Routine, used: int) -> None:
        self._code = code
        self._slots = [code.slot() for _ in range(16, used + used % 2)]
        self._move("vstmia")

    def restore(self) -> None:
        self._move("vldmia")

    def _move(self, instruction: str) -> None:
        if self._slots:
            doubles = listed([f"d{8 + number}" for number in range(len(self._slots) // 2)])
            self._code(f"add r12, {self._slots[0].strip('[]')}", f"{instruction} r12, {doubles}")


def listed(registers: Sequence[str]) -> str:
    return "{" + "-".join(dict.fromkeys([registers[0], registers[-1]])) + "}"


def float_bits(value: float) -> int:
    return int(np.asarray(value, FLOAT).view(np.uint32))
