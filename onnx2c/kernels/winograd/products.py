"""The matrix product of each position, for a block of output channels at a time."""

from __future__ import annotations

from itertools import product

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Address, Register
from onnx2c.ir.dtypes import INT32
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.winograd import layout
from onnx2c.kernels.winograd.layout import POSITIONS, WinogradTile
from onnx2c.kernels.winograd.transforms import transform_output
from onnx2c.target.timing import Timing


def multiply_tile(tile: WinogradTile, timing: Timing) -> Function:
    """Compute all channels of a tile from its patch, and leave layout.OUT at the pixel after it."""
    code, filters = Dsp("products", (), timing), tile.shape.filters
    code.constant_slots[tile.shape.scaling.rounding] = layout.ROUNDING
    blocks, odd_channels = divmod(filters, tile.channels)

    def step_back() -> None:
        code.add_to_slot(layout.OUT, odd_channels - tile.channels)

    weights = code.load_word(layout.WEIGHTS)
    code.store(INT32, code.operate("add", weights, blocks * tile.layout.size), layout.WEIGHTS_LIMIT)
    with code.while_lower(blocks, step_back if odd_channels else None):
        patch = code.load_word(layout.PATCH)
        products = code.operate("add", patch, POSITIONS * tile.position_bytes)
        code.store(INT32, products, layout.PRODUCTS)
        code.store(INT32, code.operate("add", products, 4 * POSITIONS * tile.sums), layout.PRODUCTS_LIMIT)
        with code.while_lower(POSITIONS):
            _multiply_position(code, tile, patch, weights)
        transform_output(code, tile, patch, weights)  # the pointers have arrived at the products and at the biases
        code.add(weights, tile.layout.size - tile.layout.offset("bias"))
        code.note_weights(tile.layout.size)
        code("cmp", weights, code.load_word(layout.WEIGHTS_LIMIT))
    code.add_to_slot(layout.OUT, (2 * tile.squares - 1) * filters)
    return code.finish()


def _multiply_position(code: Dsp, tile: WinogradTile, patch: Register, weights: Register) -> None:
    places = list(product(range(tile.squares), range(tile.channels)))
    passes = tile.steps // tile.unroll if tile.steps > tile.unroll else 0
    sums = {place: code.constant(0) for place in places} if passes else {}

    def add_steps(count: int) -> None:
        for step in range(count):
            inputs = [code.load_word(Address(patch, 4 * (step * tile.squares + at))) for at in range(tile.squares)]
            words = [
                code.load_word(Address(weights, tile.layout.offset("weights", step, at))) for at in range(tile.channels)
            ]
            # The longer side of the tile goes past the shorter, which stays in registers.
            for place in sorted(places, key=lambda place: place[tile.squares < tile.channels]):
                factors = inputs[place[0]], words[place[1]]
                if place in sums:
                    code("smlad", sums[place], *factors, sums[place])
                else:
                    sums[place] = code.compute("smuad", *factors)
        code.add(patch, 4 * count * tile.squares)
        code.add(weights, tile.layout.stride("weights", count))

    if passes:
        with code.repeat(passes, layout.COUNTER):
            add_steps(tile.unroll)
    add_steps(tile.steps - passes * tile.unroll)
    products = code.load_word(layout.PRODUCTS)
    for index, place in enumerate(places):
        code.store(INT32, sums[place], Address(products, 4 * index))
    code.store(INT32, following := code.operate("add", products, 4 * tile.sums), layout.PRODUCTS)
    code("cmp", following, code.load_word(layout.PRODUCTS_LIMIT))
