"""Arithmetic on the 32 single-precision registers of a Cortex-M4, M7 or M33."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2c.kernels.floats.assembly import GNU_THUMB2, PIXELS, SPARES, WEIGHTS, Assembler, float_bits, listed
from onnx2c.kernels.floats.tile import Epilogue, Tile
from onnx2c.kernels.routine import Routine

PRODUCTS = ("s0", "s1")
_LOOP_BYTES = 680  # with the code around it, a loop then stays in a flash cache of 1 KB
_MOST_STEPS = 8


def singles(first: int, number: int) -> list[str]:
    return [f"s{first + offset}" for offset in range(number)]


@dataclass(eq=False)
class Fpu(Assembler):
    """A tile's registers are two products, a block of weights, the inputs, and then the sums."""

    fuses: bool
    name: str = "fpu"

    @property
    def requires(self) -> str:
        return f"{GNU_THUMB2} && defined(__ARM_FP) && defined(__ARM_FEATURE_FMA)"

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        free = 32 - len(PRODUCTS)
        widest = free // (pixels + 2) if is_depthwise else (free - pixels) // (pixels + 1)
        return range(widest, widest // 2, -1) if pixels <= len(PIXELS) else ()

    def step_cycles(self, tile: Tile, block: int) -> float:
        loads = block * (4 if tile.epilogue.is_scaled else 1) + tile.pixels * (1 + block * tile.is_depthwise) + 2
        steps = self._steps(tile, block)
        return loads + tile.pixels * block * (2 - self.fuses) + (steps < tile.depth) * (tile.pixels + 4) / steps

    def sum_cycles(self, epilogue: Epilogue) -> float:
        return 2 + 4 * len(epilogue.bounds) + 3 * epilogue.is_scaled

    def registers(self, tile: Tile) -> int:
        return len(PRODUCTS) + _inputs(tile, block := tile.blocks[0][0]) + block * (tile.pixels + 1)

    def start(self, code: Routine, tile: Tile, block: int) -> None:
        self.start_sums(code, tile.epilogue, _sums(tile, block))

    def accumulate(self, code: Routine, tile: Tile, block: int) -> None:
        weights, inputs = singles(len(PRODUCTS), block), singles(len(PRODUCTS) + block, tile.pixels)
        terms = [
            (total, value, weight)
            for totals, value in zip(_sums(tile, block), inputs, strict=True)
            for total, weight in zip(totals, weights, strict=True)
        ]

        def run(steps: int) -> None:
            for step in range(steps):
                self.load_weights(code, tile.epilogue, weights)
                code(*(f"vldr {value}, [{PIXELS[pixel]}, #{4 * step}]" for pixel, value in enumerate(inputs)))
                self.multiply_add(code, terms)

        steps = self._steps(tile, block)
        if tile.depth < 2 * steps:
            run(tile.depth)
            return
        with code.repeat(tile.depth // steps, "lr"):
            run(steps)
            code(*(f"adds {pointer}, #{4 * steps}" for pointer in PIXELS[: tile.pixels]))
        run(tile.depth % steps)

    def accumulate_depthwise(self, code: Routine, tile: Tile, block: int) -> None:
        weights, inputs = singles(len(PRODUCTS), block), singles(len(PRODUCTS) + block, block)
        self.load_weights(code, tile.epilogue, weights)
        for pointer, totals in zip(PIXELS, _sums(tile, block), strict=False):
            code(f"vldmia {pointer}, {listed(inputs)}")
            self.multiply_add(code, list(zip(totals, inputs, weights, strict=True)))

    def finish(self, code: Routine, tile: Tile, block: int) -> None:
        self.finish_sums(code, tile.epilogue, _sums(tile, block), singles(len(PRODUCTS), block))

    def store(self, code: Routine, tile: Tile, block: int, pixel: int, address: str) -> None:
        code(f"vstmia {address}, {listed(_sums(tile, block)[pixel])}")

    def start_sums(self, code: Routine, epilogue: Epilogue, sums: Sequence[Sequence[str]]) -> None:
        """`sums` is [pixel][channel]."""
        if epilogue.is_scaled:
            code(f"mov {SPARES[0]}, #0", *(f"vmov {total}, {SPARES[0]}" for totals in sums for total in totals))
            return
        code(f"vldmia {WEIGHTS}!, {listed(sums[0])}")
        code(*(f"vmov.f32 {to}, {bias}" for totals in sums[1:] for to, bias in zip(totals, sums[0], strict=True)))

    def load_weights(self, code: Routine, epilogue: Epilogue, weights: Sequence[str]) -> None:
        if not epilogue.is_scaled:
            code(f"vldmia {WEIGHTS}!, {listed(weights)}")
            return
        size = epilogue.weight_bytes
        for first in range(0, len(weights), len(SPARES)):
            pairs = list(zip(weights[first:], SPARES, strict=False))
            code(*(f"ldrs{'b' if size == 1 else 'h'} {spare}, [{WEIGHTS}], #{size}" for _, spare in pairs))
            code(*(f"vmov {weight}, {spare}" for weight, spare in pairs))
        code(*(f"vcvt.f32.s32 {weight}, {weight}" for weight in weights))

    def multiply_add(self, code: Routine, terms: Sequence[tuple[str, str, str]]) -> None:
        """For each (sum, a, b). An add follows its multiply at a distance, since the very next would stall."""
        if self.fuses:
            code(*(f"vfma.f32 {total}, {a}, {b}" for total, a, b in terms))
            return
        for first in range(0, len(terms), len(PRODUCTS)):
            pairs = list(zip(terms[first:], PRODUCTS, strict=False))
            code(*(f"vmul.f32 {product}, {a}, {b}" for (_, a, b), product in pairs))
            code(*(f"vadd.f32 {total}, {total}, {product}" for (total, _, _), product in pairs))

    def finish_sums(
        self, code: Routine, epilogue: Epilogue, sums: Sequence[Sequence[str]], free: Sequence[str]
    ) -> None:
        """`free` is a register for each channel."""
        for operation in ("vmul", "vadd") if epilogue.is_scaled else ():
            code(f"vldmia {WEIGHTS}!, {listed(free)}")
            code(*(f"{operation}.f32 {y}, {y}, {by}" for totals in sums for y, by in zip(totals, free, strict=True)))
        for bound, is_low in epilogue.bounds:
            code.set(SPARES[0], float_bits(bound))
            code(f"vmov {free[0]}, {SPARES[0]}")
            beyond = "mi" if is_low else "gt"  # neither holds for a NaN
            for total in (total for totals in sums for total in totals):
                code(f"vcmp.f32 {total}, {free[0]}", "vmrs APSR_nzcv, fpscr")
                code(f"it {beyond}", f"vmov{beyond}.f32 {total}, {free[0]}")

    def _steps(self, tile: Tile, block: int) -> int:
        """How far the loop over a run is unrolled. A divisor of the depth needs no code for a remainder."""
        if tile.is_rolled:
            return 1
        step_bytes = 4 * (tile.pixels * (1 + block * (2 - self.fuses)) + (3 * block if tile.epilogue.is_scaled else 1))
        most = max(1, min(_LOOP_BYTES // step_bytes, _MOST_STEPS if block == tile.blocks[0][0] else 2))
        return min(range(most, most // 2, -1), key=lambda steps: tile.depth % steps)


def _inputs(tile: Tile, block: int) -> int:
    return block if tile.is_depthwise else tile.pixels


def _sums(tile: Tile, block: int) -> list[list[str]]:
    return [singles(len(PRODUCTS) + _inputs(tile, block) + block * (pixel + 1), block) for pixel in range(tile.pixels)]
