"""The matrix product of each position, for a block of output channels at a time."""

from __future__ import annotations

from itertools import product

from onnx2c.kernels.dsp.assembly import Code
from onnx2c.kernels.dsp.block import Block, Operand, scheduled
from onnx2c.kernels.dsp.multiply import FREE, WEIGHTS
from onnx2c.kernels.dsp.patch import PATCH
from onnx2c.kernels.dsp.winograd import frame
from onnx2c.kernels.dsp.winograd.plan import POSITIONS, Plan
from onnx2c.kernels.dsp.winograd.transforms import transform_output


def multiply_tile(plan: Plan) -> Code:
    """Compute all channels of a tile from its patch, and leave frame.OUT at the pixel after it."""
    code = Code("products")
    blocks, odd_channels = divmod(plan.out_channels, plan.block_channels)

    def step_back() -> None:
        code.add_to_slot(frame.OUT, odd_channels - plan.block_channels, "r2")

    code.store("lr", frame.RETURN)
    code.load(WEIGHTS, frame.WEIGHTS)
    code.set_sum("r2", WEIGHTS, blocks * plan.block_bytes)
    code.store("r2", frame.WEIGHTS_LIMIT)
    with code.while_lower(blocks, step_back if odd_channels else None):
        code.load(PATCH, frame.PATCH)
        code.set_sum("r2", PATCH, POSITIONS * plan.position_bytes)
        code.store("r2", frame.PRODUCTS)
        code.add("r2", 4 * POSITIONS * plan.sums)
        code.store("r2", frame.PRODUCTS_LIMIT)
        with code.while_lower(POSITIONS):
            _multiply_position(code, plan)
        transform_output(code, plan)  # PATCH has arrived at the products
        code.add(WEIGHTS, 8 * plan.block_channels)
        code.read_flash(plan.block_bytes)
        code.load("r2", frame.WEIGHTS_LIMIT)
        code(f"cmp {WEIGHTS}, r2")
    code.add_to_slot(frame.OUT, (2 * plan.squares - 1) * plan.out_channels, "r2")
    code.load("pc", frame.RETURN)
    return code


def _multiply_position(code: Code, plan: Plan) -> None:
    places = list(product(range(plan.squares), range(plan.block_channels)))
    passes = plan.steps // plan.unroll if plan.steps > plan.unroll else 0
    rest = plan.steps - passes * plan.unroll
    sums: dict[tuple[int, int], Operand] = dict(zip(places, FREE[-plan.sums :], strict=True)) if passes else {}
    spare = [register for register in FREE if register not in sums.values()]

    def add_steps(block: Block, count: int) -> None:
        for step in range(count):
            inputs = [block.load(PATCH, 4 * (step * plan.squares + square)) for square in range(plan.squares)]
            weights = [block.load(WEIGHTS, 4 * (step * plan.block_channels + at)) for at in range(plan.block_channels)]
            # The longer side of the tile streams past the shorter, which stays in registers.
            for place in sorted(places, key=lambda place: place[plan.squares < plan.block_channels]):
                factors = inputs[place[0]], weights[place[1]]
                if place in sums:
                    sums[place] = block.accumulate("smlad", *factors, total=sums[place])
                else:
                    sums[place] = block.compute("smuad", *factors)

    def advance(count: int) -> None:
        code.add(PATCH, 4 * count * plan.squares)
        code.add(WEIGHTS, 4 * count * plan.block_channels)

    if passes:
        code(*(f"mov {total}, #0" for total in sums.values()))
        with code.repeat_in_slot(passes, frame.COUNTER, "r2"):
            with scheduled(code, spare) as block:
                add_steps(block, plan.unroll)
            advance(plan.unroll)
    with scheduled(code, spare) as block:
        add_steps(block, rest)
        products = block.slot(frame.PRODUCTS)
        for index, place in enumerate(places):
            block.store(sums[place], products, 4 * index)
        following = block.compute("add", products, f"#{4 * plan.sums}")
        block.store(following, "sp", frame.PRODUCTS)
        block.compare(following, block.slot(frame.PRODUCTS_LIMIT))
    advance(rest)
