"""Convolutions of one group, dense layers among them: for each tile, gather a patch and multiply it by the weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from math import gcd

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT16, Array
from onnx2c.ir.layers import Conv, Requantization, Window
from onnx2c.kernels.dsp import frame, input_sums, multiply
from onnx2c.kernels.dsp.assembly import Function
from onnx2c.kernels.dsp.multiply import Product
from onnx2c.kernels.dsp.patch import Geometry, gather, in_pairs
from onnx2c.kernels.dsp.requantize import Scaling
from onnx2c.kernels.dsp.wrapper import Weights, those_that_fit, wrap
from onnx2c.kernels.geometry import in_bytes
from onnx2c.kernels.kernel import Kernel

TILES = (4, 2), (3, 2), (2, 4), (1, 8), (1, 6), (1, 4)  # pixels by channels
FAST_CODE_BYTES = 1040  # all of a routine but its two ends stays within the flash cache
SMALL_CODE_BYTES = 400
MAX_JOINED_BYTES = 32
MAX_SIGNAL_TAPS = 16  # they are unrolled
MAX_BANDED_WIDTH = 7  # in wider rows, the remainder of a row costs little


@dataclass(frozen=True)
class Plan:
    """All that the code depends on."""

    geometry: Geometry
    product: Product
    pixels: int
    band: int


def kernels(layer: Conv, requantization: Requantization) -> Iterator[Kernel]:
    return those_that_fit(partial(_kernel, layer, requantization), _plans(layer, Scaling.of(requantization)))


def _plans(layer: Conv, scaling: Scaling) -> Iterator[Plan]:
    height, width = upper(layer.result.shape[1]), upper(layer.result.shape[2])
    has_offsets = layer.weights.dtype == INT16
    for geometry in _geometries(layer):
        taps = len(geometry.taps)
        is_dense = geometry.row_taps == width == 1 and geometry.taps == ((0, 0),)
        can_be_direct = is_dense and geometry.strip_bytes % 4 == 0 and geometry.strip_bytes <= geometry.row_bytes
        for pixels, channels in TILES:
            band = pixels // gcd(pixels, width)
            bands = [1] if pixels <= width or channels == 2 else []
            if 1 < band <= height and (taps == 1 or width == 1) and width <= MAX_BANDED_WIDTH:
                bands.append(band)
            if channels > max(layer.out_channels, 2):
                continue
            shape = geometry.steps, taps, layer.out_channels, channels
            is_mixed = multiply.can_mix(layer.weights, layer.bias, scaling, channels)
            for is_direct in (False, True) if can_be_direct and pixels == 1 else (False,):
                for budget in FAST_CODE_BYTES, SMALL_CODE_BYTES:
                    product = Product(*shape, scaling, has_offsets, is_mixed, is_direct, budget)
                    yield from (Plan(geometry, product, pixels, band) for band in bands)


def _tap_order(window: Window) -> list[int]:
    """Taps that read the same inputs follow each other, so that those stay in registers."""
    return sorted(range(window.taps), key=lambda tap: tap * window.dilation % window.stride)


def _geometries(layer: Conv) -> Iterator[Geometry]:
    channels, columns = layer.channels, layer.columns
    starts = [(tap * columns.dilation - upper(columns.before)) * channels for tap in _tap_order(columns)]
    plain = Geometry(
        row_bytes=upper(layer.source.shape[2]) * channels,
        rows=replace(layer.rows, before=0),
        row_taps=layer.rows.taps,
        strip_bytes=channels,
        taps=tuple((0, start) for start in starts),
        pixel_bytes=columns.stride * channels,
        out_width=upper(layer.result.shape[2]),
        padding=layer.padding,
    )
    yield plain
    # Joining a pixel's columns into one strip fills the words that an odd number of channels leaves half empty.
    if channels % 2 and columns.taps > 1 and columns.dilation == 1 and columns.taps * channels <= MAX_JOINED_BYTES:
        yield replace(plain, strip_bytes=columns.taps * channels, taps=plain.taps[:1])
    if plain.out_width == columns.taps == 1 and 1 < layer.rows.taps <= MAX_SIGNAL_TAPS:
        yield replace(plain, row_taps=1, taps=tuple((tap, starts[0]) for tap in _tap_order(layer.rows)))


def _in_patch_order(layer: Conv, weights: Array, geometry: Geometry) -> Array:
    """The weights as [out channel, step, tap, 2]."""
    strips = weights.reshape(layer.out_channels, geometry.row_taps, -1, geometry.strip_bytes)
    if len(geometry.taps) > 1:
        strips = strips[:, :, _tap_order(layer.columns if layer.columns.taps > 1 else layer.rows)]
    return np.swapaxes(in_pairs(strips), 2, 3).reshape(layer.out_channels, geometry.steps, -1, 2)


def _kernel(layer: Conv, requantization: Requantization, plan: Plan) -> Kernel:
    geometry, product = plan.geometry, plan.product
    functions = {rows: _function(geometry, product, plan.pixels, rows) for rows in sorted({1, plan.band})}
    strips = max(len(tile.strips) for tile, _ in geometry.runs(plan.band, plan.pixels))
    is_pointwise = layer.weights.shape[1:3] == (1, 1) and geometry.taps == ((0, 0),) and layer.columns.stride == 1

    def pack() -> Array:
        weights, offsets = in_bytes(layer.weights)
        ordered = _in_patch_order(layer, weights, geometry)
        return multiply.pack(product, ordered, layer.bias, requantization.multipliers, offsets)

    return wrap(
        f"conv {plan.pixels}x{product.block_channels}"
        + " direct" * product.is_direct
        + " small" * (product.code_budget == SMALL_CODE_BYTES),
        layer,
        functions,
        code_key=plan,
        taps=layer.rows.taps,
        weights=Weights(product.weight_bytes, pack),
        scratch_bytes=0 if product.is_direct else 4 * strips * geometry.steps,
        in_place=is_pointwise and layer.source.shape == layer.result.shape and not product.is_direct,
    )


@lru_cache(maxsize=512)
def _function(geometry: Geometry, product: Product, pixels: int, band: int) -> Function:
    code = Function(frame.input_sum(pixels) if product.has_offsets else frame.SIZE)
    for register, slot in ("r0", frame.ROWS), ("r1", frame.OUT), ("r2", frame.WEIGHTS):
        code.store(register, slot)
    if product.is_direct:
        code("ldr r3, [r0, #0]")
    code.store("r3", frame.PATCH)
    code.set("r0", product.scaling.rounding)
    code.store("r0", frame.ROUNDING)
    if product.is_mixed:
        code("lsl r0, r0, #8")
        code.store("r0", frame.ROUNDING_256)

    for tile, offsets in geometry.runs(band, pixels):
        code.set("r0", offsets[0])
        code.store("r0", frame.COLUMN)
        with code.repeat_in_slot(len(offsets), frame.TILES_LEFT, "r0"):
            if not product.is_direct:
                gather(code, geometry, tile)
            if product.has_offsets:
                code.call(input_sums.routine(geometry, tile, product.is_direct))
            code.call(multiply.routine(product, tile.reads))
            if len(offsets) > 1:
                code.add_to_slot(frame.COLUMN, offsets[1] - offsets[0], "r0")
    code.leave()
    return code
