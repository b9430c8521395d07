"""A convolution of levels whose result is not requantised by its kernel: exact int32 sums, and a Map that scales them.

That serves a result in float, and a filter so long that its sum must be made in pieces.
"""

from __future__ import annotations

import dataclasses
import functools
import operator

import numpy as np

from onnx2c.ir import algebra
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, FLOAT, INT32, INT64, Array, limits
from onnx2c.ir.layers import Conv
from onnx2c.ir.nodes import Map
from onnx2c.ir.parameter import MAY_OVERFLOW, Parameter
from onnx2c.ir.replaceable import parameter_view
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import new_view
from onnx2c.passes.integer.fixed_point import Quantized
from onnx2c.passes.patterns.elementwise import element_of

_MOST_PIECES = 16


def scaled_sums(layer: Conv, source: Quantized) -> tuple[Conv, Map] | None:
    """`layer` reads the levels already, and is otherwise still in float."""
    if layer.scales is None or not np.isfinite(layer.scales).all():
        return None
    scales = source.scale * layer.scales.astype(DOUBLE)
    whole = _whole_bias(layer.parameter(layer.exact_bias(source.scale)), scales)
    depth, most = layer.weights.shape[3], _MOST_PIECES if layer.groups == 1 else 1
    trials = (
        (count, bias, _sums(layer, source, count, bias))
        for count in range(1, most + 1)
        if depth % count == 0
        for bias in (whole, None)
    )
    count, bias, sums = next((trial for trial in trials if trial[2]), (0, None, None))
    if sums is None:
        return None
    factors, offsets = (parameter_view(layer.parameter(a)) for a in (scales.astype(FLOAT), layer.bias))

    def element(*at: Dim) -> Expr:
        pieces = (element_of(sums.result, [*at[:3], k * layer.out_channels + at[3]]) for k in range(count))
        real = functools.reduce(operator.add, (algebra.cast(piece, FLOAT) for piece in pieces))
        real *= element_of(factors, at[3:])
        return algebra.clip(real + element_of(offsets, at[3:]) if bias is None else real, layer.low, layer.high)

    return sums, dataclasses.replace(Map.of(layer.result.shape, element, layer.origin), result=layer.result)


def _whole_bias(bias: Parameter, scales: Array) -> Array | None:
    """In units of the sums, if it was quantised to those, as it usually is, and no other bias can take its place."""
    with np.errstate(all="ignore"):
        levels = np.where(bias.value == 0, 0, np.rint(bias.value / scales))
        # Any large float32 is near to some whole number of sums, so a large bias must be exactly one.
        tolerance = np.where(np.abs(levels) < 2**22, 2**-22 * np.abs(bias.value), 0)
        is_whole = (np.abs(levels) < 2**31) & ((bias - levels * scales).magnitude <= tolerance)
    return levels.astype(INT64) if is_whole.all() else None


def _sums(layer: Conv, source: Quantized, count: int, bias: Array | None) -> Conv | None:
    """Each of `count` groups sums a part of the channels. None if a sum may not fit."""
    filters, rows, columns, depth = layer.weights.shape
    parted = layer.weights.reshape(filters, rows, columns, count, depth // count).transpose(3, 0, 1, 2, 4)
    weights = parted.reshape(count * filters, rows, columns, depth // count)
    starts = -source.zero_point * weights.sum(axis=(1, 2, 3), dtype=INT64)
    starts[:filters] += 0 if bias is None else bias
    result, (low, high) = new_view(INT32, [*layer.result.shape[:3], count * filters]), limits(INT32)
    sums = dataclasses.replace(
        layer, result=result, low=low, high=high, weights=weights, bias=starts, padding=source.zero_point, scales=None
    )
    fits = sums.has_room_for_sums() and layer.allows(sums.sum_bound() <= high, MAY_OVERFLOW)
    if fits and not sums.may_overflow:
        result.buffer.bounds = -sums.sum_bound(), sums.sum_bound()
    return dataclasses.replace(sums, bias=starts.astype(INT32)) if fits else None
