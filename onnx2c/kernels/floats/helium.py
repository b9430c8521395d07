"""Arithmetic on Helium's eight vectors: four channels of weights, times one input in a core register."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.kernels.floats.assembly import GNU_THUMB2, PIXELS, SPARES, WEIGHTS, Assembler, float_bits
from onnx2c.kernels.floats.tile import Epilogue, Tile
from onnx2c.kernels.routine import Routine

REQUIRES = f"{GNU_THUMB2} && defined(__ARM_FEATURE_MVE) && (__ARM_FEATURE_MVE & 2)"
LANES = 4
_SUM_VECTORS = 6  # q2..q7; q0 and q1 take weights in turn, so that a load can overlap a multiply


class Helium(Assembler):
    """The lanes past a block's last channel hold sums of other weights, and are not stored."""

    name = "helium"
    requires = REQUIRES

    def blocks(self, pixels: int, is_depthwise: bool) -> Sequence[int]:
        return range(_SUM_VECTORS // pixels * LANES, 0, -LANES) if pixels <= len(PIXELS) else ()

    def step_cycles(self, tile: Tile, block: int) -> float:
        # A vector instruction takes two cycles, of which a neighbour on another unit hides one.
        vectors = len(_lanes(block))
        inputs = tile.pixels * (vectors if tile.is_depthwise else 1)
        return vectors * (1.5 * tile.pixels + 1 + 2 * tile.epilogue.is_scaled) + inputs + 0.5

    def sum_cycles(self, epilogue: Epilogue) -> float:
        return 1 + len(epilogue.bounds) + epilogue.is_scaled

    def registers(self, tile: Tile) -> int:
        return LANES * (2 + tile.pixels * len(_lanes(tile.blocks[0][0])))

    def start(self, code: Routine, tile: Tile, block: int) -> None:
        for lanes, sums in _columns(tile, block):
            if tile.epilogue.is_scaled:
                code(*(f"vmov.i32 {total}, #0" for total in sums))
            else:
                code(f"vldrw.u32 {sums[0]}, [{WEIGHTS}], #{4 * lanes}")
                code(*(f"vmov {total}, {sums[0]}" for total in sums[1:]))
        if tile.is_depthwise:
            _mask_tail(code, block)

    def accumulate(self, code: Routine, tile: Tile, block: int) -> None:
        if tile.depth <= (1 if tile.is_rolled else 5):
            self._run(code, tile, block, tile.depth)
            return
        steps = 1 if tile.is_rolled else 4 if tile.depth % 4 == 0 else 2
        code.set("lr", tile.depth // steps)
        code("dls lr, lr")
        with code.body(tile.depth // steps) as again:
            self._run(code, tile, block, steps)
            code(f"le lr, {again}")
        self._run(code, tile, block, tile.depth % steps)

    def accumulate_depthwise(self, code: Routine, tile: Tile, block: int) -> None:
        for vector, (lanes, sums) in enumerate(_columns(tile, block)):
            _load_weights(code, tile.epilogue, "q0", lanes)
            for pointer, total in zip(PIXELS, sums, strict=False):
                _access(code, "vldrw", f"q1, [{pointer}, #{16 * vector}]", lanes)
                code(f"vfma.f32 {total}, q0, q1")

    def finish(self, code: Routine, tile: Tile, block: int) -> None:
        columns = _columns(tile, block)
        for operation in ("vmul", "vadd") if tile.epilogue.is_scaled else ():
            for lanes, sums in columns:
                code(f"vldrw.u32 q0, [{WEIGHTS}], #{4 * lanes}", *(f"{operation}.f32 {y}, {y}, q0" for y in sums))
        for bound, is_low in tile.epilogue.bounds:
            code.set(SPARES[0], float_bits(bound))
            code(f"vdup.32 q0, {SPARES[0]}")
            for total in (total for _, sums in columns for total in sums):  # VMAXNM would lose a NaN
                code(f"vpt.f32 gt, {f'q0, {total}' if is_low else f'{total}, q0'}", f"vorrt {total}, q0, q0")
        _mask_tail(code, block)

    def store(self, code: Routine, tile: Tile, block: int, pixel: int, address: str) -> None:
        for vector, (lanes, sums) in enumerate(_columns(tile, block)):
            _access(code, "vstrw", f"{sums[pixel]}, [{address}, #{16 * vector}]", lanes)

    def _run(self, code: Routine, tile: Tile, block: int, steps: int) -> None:
        columns = _columns(tile, block)
        for step in range(steps):
            for vector, (lanes, sums) in enumerate(columns):
                weights = f"q{(step * len(columns) + vector) % 2}"
                _load_weights(code, tile.epilogue, weights, lanes)
                for pixel, total in enumerate(sums):
                    value = SPARES[pixel % len(SPARES)]  # with more pixels than that, a block is one vector
                    if vector == 0:
                        code(f"ldr {value}, [{PIXELS[pixel]}], #4")
                    code(f"vfma.f32 {total}, {weights}, {value}")


def _load_weights(code: Routine, epilogue: Epilogue, vector: str, lanes: int) -> None:
    load = {1: "vldrb.s32", 2: "vldrh.s32", 4: "vldrw.u32"}[epilogue.weight_bytes]
    code(f"{load} {vector}, [{WEIGHTS}], #{epilogue.weight_bytes * lanes}")
    if epilogue.is_scaled:
        code(f"vcvt.f32.s32 {vector}, {vector}")


def _mask_tail(code: Routine, block: int) -> None:
    if block % LANES:
        code(f"mov {SPARES[0]}, #{block % LANES}", f"vctp.32 {SPARES[0]}")


def _access(code: Routine, instruction: str, operands: str, lanes: int) -> None:
    """A load or a store, which for a short vector is under the mask of `_mask_tail`."""
    code(*([f"{instruction}.u32 {operands}"] if lanes == LANES else ["vpst", f"{instruction}t.u32 {operands}"]))


def _lanes(block: int) -> list[int]:
    return [min(LANES, block - first) for first in range(0, block, LANES)]


def _columns(tile: Tile, block: int) -> list[tuple[int, list[str]]]:
    """For each vector of a block: the lanes that count, and each pixel's sums."""
    return [
        (lanes, [f"q{2 + vector * tile.pixels + pixel}" for pixel in range(tile.pixels)])
        for vector, lanes in enumerate(_lanes(block))
    ]
