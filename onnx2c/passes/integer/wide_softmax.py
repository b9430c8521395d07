"""A Softmax to or from 16-bit levels, in integers. Its exponential is a product of two tables, one for each byte."""

from __future__ import annotations

import dataclasses

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32, INT64
from onnx2c.ir.layers import Softmax
from onnx2c.ir.nodes import Map
from onnx2c.ir.replaceable import parameter_expr, parameter_view
from onnx2c.ir.scalar import Expr
from onnx2c.passes.integer.fixed_point import FAR_APART, Quantized
from onnx2c.passes.patterns.elementwise import element_of

_POWER_BITS = 30
_SHARE_BITS = 35
_MOST_CLASSES = 2**11  # beyond this, the truncation of the exponentials could add up to a quarter of a step
# Calibration gives about this to equal shares of the most classes. An exponential then errs by a quarter of a step.
_LEAST_SCALE = 2**-27.1


def wide_softmax(layer: Softmax, source: Quantized, target: Quantized) -> list[Map]:
    """`layer` has the levels at both ends already. Nothing if the result would not be within a step."""
    if layer.channels > _MOST_CLASSES or not layer.allows(_LEAST_SCALE <= target.scale <= 1, FAR_APART):
        return []
    rows, classes = layer.source.shape[:3], layer.source.shape[3]
    powers = np.rint(np.ldexp(np.exp(-source.scale * np.outer([256, 1], np.arange(256))), _POWER_BITS)).astype(INT32)
    coarse, fine = (parameter_view(layer.parameter(table)) for table in powers)
    whole = parameter_expr(layer.parameter(np.int64(round(2**_SHARE_BITS / target.scale))), INT64)

    def level(*at: Dim) -> Expr:
        return cast(element_of(layer.source, at), INT32)

    def power(*at: Dim) -> Expr:
        below = element_of(tops.result, at[:3]) - level(*at)
        high = apply("shr", below, 8)
        first, second = (
            cast(element_of(table, [algebra.trusted_index(byte, 0, 255)]), INT64)
            for table, byte in ((coarse, high), (fine, below - high * 256))
        )
        return apply("shr", first * second, _POWER_BITS)

    def share(*row: Dim) -> Expr:
        total = algebra.sum_over([classes], lambda k: power(*row, k))
        return apply("div", whole, total if dims.lower(classes) else algebra.maximum(total, 1))

    def result(*at: Dim) -> Expr:
        steps = apply("shr", power(*at) * element_of(shares.result, at[:3]) + 2 ** (_SHARE_BITS - 1), _SHARE_BITS)
        return cast(
            algebra.clip(cast(steps, INT32) + target.wide_zero_point, int(layer.low), int(layer.high)), target.dtype
        )

    tops = Map.of(rows, lambda *row: algebra.reduce_over("max", [classes], lambda k: level(*row, k)), layer.origin)
    shares = Map.of(rows, share, layer.origin)
    return [tops, shares, dataclasses.replace(Map.of(layer.result.shape, result, layer.origin), result=layer.result)]
