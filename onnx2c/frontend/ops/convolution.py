"""Convolution."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from onnx2c.frontend.builder import current
from onnx2c.frontend.precision import widen
from onnx2c.frontend.registry import op
from onnx2c.frontend.sizes import require, same, static
from onnx2c.frontend.tensor import Tensor, build, produce
from onnx2c.frontend.windows import Geometry, from_channels_last, has_layer_form, inside, slide, to_channels_last
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT8, INT16, Array, bits
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import Conv, Window
from onnx2c.ir.nodes import positions
from onnx2c.ir.scalar import Expr, Reduce, operands_of, walk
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
    return add_bias(convolve(x, w, geometry, group), bias)


def kernel_taps(w: Tensor, kernel_shape: Sequence[int] | None) -> list[int]:
    taps = [static(extent, "the size of its kernel") for extent in w.shape[2:]]
    require(not kernel_shape or list(kernel_shape) == taps, "its kernel_shape is not the shape of its weights")
    return taps


def add_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    return y + bias.reshape([same(bias.size, y.shape[1], "its biases and its output channels"), *[1] * (y.rank - 2)])


def convolve(x: Tensor, w: Tensor, geometry: Geometry, group: int) -> Tensor:
    x = grouped_input(x, w, group)
    if x.dtype == FLOAT and has_layer_form(x) and (stored := stored_weights(w)):
        weights = stored[0].reshape([*stored[0].shape, 1][:4]).transpose(0, 2, 3, 1)
        layer = conv_layer(to_channels_last(x), weights, stored[1], [*geometry.extents, 1][:2], *geometry.planar())
        return from_channels_last(layer, x.rank)
    return window_sums(x, w, geometry, group, lambda at, tap: factor(x, at) * factor(w, tap)).cast(x.dtype)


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


def conv_layer(
    x: Tensor, weights: Array, scales: Array | None, extents: Sequence[Dim], rows: Window, columns: Window
) -> Tensor:
    """A layer with no bias and no clamp: the passes fold into it whatever follows."""
    result = new_view(FLOAT, [x.shape[0], *extents, len(weights)])
    weights, bias = np.ascontiguousarray(weights), np.zeros(len(weights), FLOAT)
    origin = current().origin
    return produce(Conv(result, x, -math.inf, math.inf, weights, bias, rows, columns, scales=scales, origin=origin))


def stored_weights(w: Tensor) -> tuple[Array, Array | None] | None:
    """Constant weights in a form that a layer can hold: float32, or 8-bit integers with a scale for each filter."""
    if w.dtype != FLOAT or not current().is_constant(w.buffer) or not all(isinstance(n, int) and n for n in w.shape):
        return None
    position = positions(w.shape)
    element = current().spelled_out(w[position])
    operands = operands_of(element, "dequantize")
    if operands and bits(operands[0].dtype) == 8 and all(b.data is not None for b in element.buffers):
        values, scales, zeros = (Evaluator().tabulate(position, operand) for operand in operands)
        scales, zeros = scales.reshape(len(values), -1), zeros.reshape(len(values), -1)
        if np.all(scales == scales[:, :1]) and np.all(zeros == zeros[:, :1]):
            centred = values.astype(INT16) - zeros.astype(INT16).reshape(values.shape)
            fits = np.array_equal(centred.astype(INT8), centred)
            return centred.astype(INT8) if fits else centred, scales[:, 0].copy()
    is_narrow = any(bits(b.dtype) < 32 and 8 * dims.upper(b.size) >= dims.upper(w.size) for b in element.buffers)
    data = None if is_narrow else w.constant  # narrow weights would grow in flash
    return None if data is None else (data, None)
