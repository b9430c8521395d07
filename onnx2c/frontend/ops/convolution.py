"""Convolution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2c.frontend.ops.common.layer_weights import StoredWeights, stored_weights
from onnx2c.frontend.ops.common.precision import widen, widened, works_in_float
from onnx2c.frontend.ops.common.windows import (
    Geometry,
    from_channels_last,
    has_layer_form,
    inside,
    slide,
    to_channels_last,
)
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same, static
from onnx2c.frontend.trace.tensor import Tensor, build, produce
from onnx2c.ir import algebra
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers import Conv, Window
from onnx2c.ir.scalar import Expr, Reduce, walk
from onnx2c.ir.views import new_view


@op("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry = slide(x.shape[2:], kernel_taps(w, kernel_shape), strides, dilations, pads, auto_pad)
    return convolve(x, w, geometry, group, bias)


def kernel_taps(w: Tensor, kernel_shape: Sequence[int] | None) -> list[int]:
    taps = [static(extent, "the size of its kernel") for extent in w.shape[2:]]
    require(not kernel_shape or list(kernel_shape) == taps, "its kernel_shape is not the shape of its weights")
    return taps


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    return y + bias.reshape([same(bias.size, y.shape[1], "its biases and its output channels"), *[1] * (y.rank - 2)])


def convolve(x: Tensor, w: Tensor, geometry: Geometry, group: int, bias: Tensor | None) -> Tensor:
    x = grouped_input(x, w, group)
    if works_in_float(x) and has_layer_form(x) and (stored := stored_weights(widened(w), bias)):
        stored = stored._replace(values=stored.values.reshape([*stored.values.shape, 1][:4]).transpose(0, 2, 3, 1))
        layer = conv_layer(to_channels_last(widened(x)), stored, [*geometry.extents, 1][:2], *geometry.planar())
        return add_bias(from_channels_last(layer, x.rank), bias and widened(bias)).cast(x.dtype)
    sums = window_sums(x, w, geometry, group, lambda at, tap: factor(x, at) * factor(w, tap))
    return add_bias(sums.cast(x.dtype), bias)


def factor(x: Tensor, at: Sequence[Dim]) -> Expr:
    """An operand of a product with no kernel. Narrow or quantised weights are decoded here, and never fill RAM."""
    decoded = current().spelled_out(x[at])
    return widen(x[at] if any(isinstance(part, Reduce) for part in walk(decoded)) else decoded)


def grouped_input(x: Tensor, w: Tensor, group: int) -> Tensor:
    """The input with its channels checked against the weights."""
    filters, depth = (static(extent, "the number of its channels") for extent in w.shape[:2])
    require(group > 0 and filters % group == 0, f"its {filters} filters cannot form {group} groups")
    return x.reshape([x.shape[0], same(x.shape[1], depth * group, "its input's and weights' channels"), *x.shape[2:]])


def window_sums(
    x: Tensor, w: Tensor, geometry: Geometry, group: int, product: Callable[[list[Dim], list[Dim]], Expr]
) -> Tensor:
    """A convolution with no kernel: sums of `product(position in x, position in w)`."""
    filters, depth = w.shape[:2]

    def element(n: Dim, m: Dim, *at: Dim) -> Expr:
        def over_channels(*tap: Dim) -> Expr:
            reach, first = geometry.reach(at, tap), m // (filters // group) * depth
            total = algebra.sum_over([depth], lambda c: product([n, first + c, *reach], [m, c, *tap]))
            return algebra.select(inside(reach, x.shape[2:]), total, 0)

        return algebra.sum_over(geometry.taps, over_channels)

    return build([x.shape[0], filters, *geometry.extents], element)


def conv_layer(x: Tensor, stored: StoredWeights, extents: Sequence[Dim], rows: Window, columns: Window) -> Tensor:
    """A layer with no bias and no clamp: the passes fold into it whatever follows."""
    result = new_view(FLOAT, [x.shape[0], *extents, len(stored.values)])
    weights, bias = np.ascontiguousarray(stored.values), np.zeros(len(stored.values), FLOAT)
    form: dict[str, Any] = {"scales": stored.scales, "weight_bits": stored.bits, "bias_levels": stored.bias_levels}
    return produce(Conv(result, x, -math.inf, math.inf, weights, bias, rows, columns, **form, origin=current().origin))
