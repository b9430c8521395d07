"""Multiply a patch by all the weights, one block of output channels at a time.

A block's weights are a stream of words: its biases, then for each step and column tap one word for every two channels,
then its multipliers, then its offsets if it has any (see `in_bytes`). Such a word holds two weights of channel A in its
even bytes, and two of channel B in the odd.

If they are *mixed*, each halfword is instead the number `256 * b + a`. SMLAD on the word as it is then sums
`256 * B + A`, and on its even bytes `A`, so one SXTB16 serves both channels and a subtraction parts them at the end.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.dsp import frame
from onnx2c.kernels.dsp.assembly import Code, registers_except
from onnx2c.kernels.dsp.block import Block, Operand, Value, scheduled
from onnx2c.kernels.dsp.patch import PATCH, patch_steps
from onnx2c.kernels.dsp.requantize import Scaling
from onnx2c.kernels.geometry import in_bytes

WEIGHTS = "r1"
FREE = registers_except(PATCH, WEIGHTS)
BYTES_PER_OUTPUT = 24  # at least, of the code that starts and finishes a sum
MAX_MIXED_SHIFT = 15  # so that 256 times the rounding constant fits

Sums = list[list[Operand]]  # [pixel][channel]


@dataclass(frozen=True)
class Product:
    """What the routines for all tiles of a layer have in common."""

    steps: int
    column_taps: int
    out_channels: int
    block_channels: int
    scaling: Scaling
    has_offsets: bool
    is_mixed: bool
    is_direct: bool  # the patch is the input row itself, and is widened anew for each block
    code_budget: int  # bytes, for one routine

    @property
    def step_bytes(self) -> int:
        return 2 * self.column_taps * self.block_channels

    @property
    def block_bytes(self) -> int:
        return 4 * (2 + self.has_offsets) * self.block_channels + self.steps * self.step_bytes

    @property
    def weight_bytes(self) -> int:
        return -(-self.out_channels // self.block_channels) * self.block_bytes


def block_channels(channels: int, size: int) -> Array:
    """[block, size]: the channels of each block. The last overlaps the one before it, if it would not be full."""
    starts = np.minimum(np.arange(0, channels, size), max(channels - size, 0))
    return np.minimum(starts[:, None] + np.arange(size), channels - 1)


def can_mix(weights: Array, bias: Array, scaling: Scaling, size: int) -> bool:
    """Whether every halfword fits in 16 bits, and 256 times every sum of a channel B in 32."""
    channels = block_channels(len(weights), size)
    stored, _ = in_bytes(weights)
    a, b = (stored[channels[:, odd::2]].astype(np.int64) for odd in (0, 1))
    bounds = 128 * np.abs(weights.astype(np.int64)).sum(axis=(1, 2, 3)) + np.abs(bias.astype(np.int64))
    fits = int(bounds[channels[:, 1::2]].max()) << scaling.left < 2**23 and (256 * b + a).min() >= -(2**15)
    return bool(fits and scaling.shift <= MAX_MIXED_SHIFT)


def pack(product: Product, weights: Array, bias: Array, multipliers: Array, offsets: Array | None) -> Array:
    """`weights` is [out channel, step, column tap, 2]."""
    channels = block_channels(product.out_channels, product.block_channels)
    a, b = (weights[channels[:, odd::2]].astype(np.int64) for odd in (0, 1))

    def like_sums(terms: Array) -> Array:
        blocks = terms[channels].astype(np.int64)
        if product.is_mixed:
            blocks[:, 1::2] = 256 * blocks[:, 1::2] + blocks[:, 0::2]
        return blocks

    halves = (256 * b + (a if product.is_mixed else a % 256)) % 2**16
    words = np.moveaxis(halves[..., 0] + (halves[..., 1] << 16), 1, -1).reshape(len(channels), -1)
    last = [] if offsets is None else [like_sums(offsets)]
    return np.concatenate([like_sums(bias), words, multipliers[channels], *last], axis=1).astype(np.uint32)


@lru_cache(maxsize=512)
def routine(product: Product, reads: tuple[tuple[int, ...], ...]) -> Code:
    """Computes all channels of a tile's pixels, and leaves frame.OUT at the pixel after them."""
    for unroll in _unrollings(product, len(reads[0]) * product.block_channels):
        code = _Routine(product, reads).write(unroll)
        if code.size <= product.code_budget:
            break
    return code


def _unrollings(product: Product, outputs: int) -> list[int]:
    """The steps in a pass that might fit the budget, the fastest first. Each takes less code than the one before."""
    grain = 2 if product.is_direct else 1
    least_step_size = product.column_taps * (4 * outputs + 3 * product.block_channels) + 2
    room = (product.code_budget - BYTES_PER_OUTPUT * outputs) // least_step_size
    chosen = []
    for unroll in sorted(range(grain, min(room, product.steps) + 1, grain), key=lambda n: (product.steps // n, -n)):
        written = unroll + product.steps % unroll
        if written <= room:
            chosen.append(unroll)
            room = written - 1
    return chosen or [grain]


class _Routine:
    def __init__(self, product: Product, reads: tuple[tuple[int, ...], ...]) -> None:
        self.product, self.reads = product, reads
        self.pixels = len(reads[0])
        self.strips = 1 + max(map(max, reads))
        self.patch_step_bytes = 2 if product.is_direct else 4 * self.strips
        self.outputs = self.pixels * product.block_channels
        self.code = Code("multiply")

    def write(self, unroll: int) -> Code:
        product, code = self.product, self.code
        passes = product.steps // unroll if product.steps >= 2 * unroll else 0  # the steps left over follow the loop
        looped = unroll * passes
        blocks, odd_channels = divmod(max(product.out_channels, product.block_channels), product.block_channels)

        def step_back() -> None:
            code.add_to_slot(frame.OUT, odd_channels - product.block_channels, "r2")

        code.store("lr", frame.RETURN)
        code.load(WEIGHTS, frame.WEIGHTS)
        code.load(PATCH, frame.PATCH)
        code.set_sum("r2", WEIGHTS, (blocks - 1) * product.block_bytes + looped * product.step_bytes)
        code.store("r2", frame.WEIGHTS_LIMIT)
        if passes:
            code.set_sum("r2", PATCH, (looped - unroll) * self.patch_step_bytes)
            code.store("r2", frame.PATCH_LIMIT)
        with code.while_lower(blocks, step_back if odd_channels else None):
            sums = self._loop(unroll, passes) if passes else None
            with scheduled(code, FREE[: -self.outputs] if passes else FREE) as block:
                if sums is None:
                    biases = [block.load(WEIGHTS, 4 * channel) for channel in range(product.block_channels)]
                    sums = [list(biases) for _ in range(self.pixels)]
                self._steps(block, sums, product.steps - looped)
                self._finish(block, sums, product.steps - looped)
                block.compare(WEIGHTS, block.slot(frame.WEIGHTS_LIMIT))
            code.add(WEIGHTS, product.block_bytes - looped * product.step_bytes)
            code.add(PATCH, -looped * self.patch_step_bytes)
            code.read_flash(product.block_bytes)
        written = max(product.out_channels, product.block_channels)
        code.add_to_slot(frame.OUT, self.pixels * product.out_channels - written, "r2")
        code.load("pc", frame.RETURN)
        return code

    def _loop(self, unroll: int, passes: int) -> Sums:
        """The sums outlive a pass, so they get fixed registers."""
        code, width = self.code, self.product.block_channels
        held = FREE[-self.outputs :]
        sums: Sums = [list(held[start : start + width]) for start in range(0, self.outputs, width)]
        code(*(f"ldr {total}, [{WEIGHTS}, #{4 * (index % width)}]" for index, total in enumerate(held)))
        with code.while_lower(passes):
            with scheduled(code, FREE[: -self.outputs]) as block:
                self._steps(block, sums, unroll)
                block.compare(PATCH, block.slot(frame.PATCH_LIMIT))
            code.add(PATCH, unroll * self.patch_step_bytes)
            code.add(WEIGHTS, unroll * self.product.step_bytes)
        return sums

    def _steps(self, block: Block, sums: Sums, count: int) -> None:
        offset = 4 * self.product.block_channels
        for strips in patch_steps(block, count, self.strips, self.product.is_direct):
            for tap in self.reads:
                for channel in range(0, self.product.block_channels, 2):
                    self._multiply(block, sums, channel, block.load(WEIGHTS, offset), [strips[at] for at in tap])
                    offset += 4

    def _multiply(self, block: Block, sums: Sums, channel: int, word: Value, inputs: list[Value]) -> None:
        def add(pixel: int, odd: int, weights: Value) -> None:
            total = sums[pixel][channel + odd]
            sums[pixel][channel + odd] = block.accumulate("smlad", inputs[pixel], weights, total=total)

        def weights(odd: int) -> Value:
            return word if odd and self.product.is_mixed else block.widen(word, odd)

        if self.pixels < len(FREE) - self.outputs:  # the inputs of all pixels fit beside a word of weights
            for odd in 1, 0:
                widened = weights(odd)
                for pixel in range(self.pixels):
                    add(pixel, odd, widened)
        else:
            both = weights(0), weights(1)
            for pixel in range(self.pixels):
                for odd in 0, 1:
                    add(pixel, odd, both[odd])

    def _add_offsets(self, block: Block, sums: Sums, start: int) -> None:
        for channel in range(self.product.block_channels):
            offset = block.load(WEIGHTS, start + 4 * channel)
            for pixel, totals in enumerate(sums):
                inputs = block.slot(frame.input_sum(pixel))
                totals[channel] = block.accumulate("mla", inputs, offset, total=totals[channel])

    def _finish(self, block: Block, sums: Sums, steps: int) -> None:
        product = self.product
        multipliers = 4 * product.block_channels + steps * product.step_bytes
        if product.has_offsets:
            self._add_offsets(block, sums, multipliers + 4 * product.block_channels)
        scalings = [(product.scaling, block.slot(frame.ROUNDING))] * 2
        if product.is_mixed:
            scalings[1] = product.scaling.times_256(), block.slot(frame.ROUNDING_256)
            for totals in sums:
                for channel in range(0, product.block_channels, 2):
                    totals[channel + 1] = block.accumulate("rsb", totals[channel], total=totals[channel + 1])
        out = block.slot(frame.OUT)
        for odd, (scaling, rounding) in enumerate(scalings):
            for channel in range(odd, min(product.block_channels, product.out_channels), 2):
                multiplier = block.load(WEIGHTS, multipliers + 4 * channel)
                for pixel, totals in enumerate(sums):
                    result = scaling.apply(block, totals[channel], multiplier, rounding)
                    block.store(result, out, pixel * product.out_channels + channel, "strb")
        block.store(block.compute("add", out, f"#{product.block_channels}"), "sp", frame.OUT)
