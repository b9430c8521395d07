"""The QOperator forms. Each is dequantise, a float operator, quantise: the passes make integer layers of that."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from onnx2c.frontend.ops.common.windows import slide
from onnx2c.frontend.ops.convolution import add_bias, conv
from onnx2c.frontend.ops.integer_products import conv_integer, matmul_integer
from onnx2c.frontend.ops.matrix import gemm, matmul
from onnx2c.frontend.ops.pooling import global_average_pool, window_means
from onnx2c.frontend.ops.quantization import (
    MICROSOFT,
    dequantize_linear,
    dequantized,
    for_columns,
    for_rows,
    note_levels,
    quantize_linear,
)
from onnx2c.frontend.ops.slicing import concat
from onnx2c.frontend.ops.softmax import softmax
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import normal_axes, normal_axis, require
from onnx2c.frontend.trace.tensor import Tensor, constant, elementwise, reduce_axes
from onnx2c.ir import algebra, dims
from onnx2c.ir.dtypes import FLOAT, INT32, DType, is_float, is_integer


def _real(x: Tensor, scale: Tensor, zero: Tensor | None = None, axis: int = 0) -> Tensor:
    require(is_integer(x.dtype) and is_float(scale.dtype), "it needs integer operands with float scales")
    return dequantize_linear(x, scale.cast(FLOAT), zero, axis=axis)


def _quantized(y: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    return quantize_linear(y, scale, zero or constant(0, dtype))


def channels_first(function: Callable[[Tensor], Tensor], x: Tensor, channels_last: int) -> Tensor:
    require(x.rank > 2, f"its input has rank {x.rank}, and so no spatial axis")
    return function(x.move_axis(-1, 1)).move_axis(1, -1) if channels_last else function(x)


def _are_known(*operands: Tensor | None) -> bool:
    """Whether the passes will have all that they need to make an integer layer."""
    return all(x is None or current().is_constant(x.buffer) for x in operands)


@op("QLinearConv", attributes_of=conv)
@op("QLinearConv", domain=MICROSOFT, attributes_of=conv)
def qlinear_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    channels_last: int = 0,
    **window: Any,
) -> Tensor:
    def convolved(real: Tensor) -> Tensor:
        real_bias = bias and _real(bias, x_scale * w_scale)
        return conv(real, _real(w, w_scale, w_zero), real_bias, **window)

    def summed(levels: Tensor) -> Tensor:
        sums = add_bias(conv_integer(levels, w, x_zero, w_zero, **window), bias)
        return _real(sums, x_scale * w_scale, axis=1)

    require(bias is None or bias.dtype == INT32, "its bias is not int32")
    if x.rank <= 4 and _are_known(x_scale, x_zero, w, w_scale, w_zero, bias):
        y = channels_first(convolved, _real(x, x_scale, x_zero), channels_last)
    else:  # A sum in float would lose the low bits of a large bias.
        y = channels_first(summed, x, channels_last)
    return quantize_linear(y, y_scale, y_zero)


@op("QLinearMatMul")
def qlinear_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    left = elementwise(dequantized, a, for_rows(a_scale.cast(FLOAT)), for_rows(a_zero))
    right = elementwise(dequantized, b, for_columns(b_scale.cast(FLOAT)), for_columns(b_zero))
    return quantize_linear(matmul(left, right), y_scale, y_zero, axis=-2)


@op("QGemm", domain=MICROSOFT)
def qgemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(c is None or c.dtype == INT32, "its bias is not int32")
    require(a.rank == b.rank == 2, "its operands are not matrices")

    def scaled(sums: Tensor) -> Tensor:
        real = elementwise(dequantized, sums, a_scale * b_scale * alpha, constant(0, INT32))
        note_levels(real, sums)
        return real

    if _are_known(a_scale, a_zero, b, b_scale, b_zero, c):
        weights = _real(b, b_scale * alpha, b_zero, axis=0 if transB else 1)
        y = gemm(_real(a, a_scale, a_zero), weights, c and scaled(c), transA=transA, transB=transB)
    else:  # A sum in float would lose the low bits of a large bias.
        sums = matmul_integer(a.move_axis(0, 1) if transA else a, b.move_axis(0, 1) if transB else b, a_zero, b_zero)
        y = scaled(sums + c if c else sums)
    return _quantized(y, y_scale, y_zero, a.dtype) if y_scale else y


def _binary(name: str, operation: str) -> None:
    @op(name, domain=MICROSOFT)
    def definition(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        scale: Tensor,
        zero: Tensor | None = None,
    ) -> Tensor:
        operands = _real(a, a_scale, a_zero), _real(b, b_scale, b_zero)
        return _quantized(elementwise(lambda x, y: algebra.apply(operation, x, y), *operands), scale, zero, a.dtype)


_binary("QLinearAdd", "add")
_binary("QLinearMul", "mul")


def _unary(name: str) -> Callable[[Callable[..., Tensor]], None]:
    """Define an operator of one quantised input by what it does in float."""

    def register(function: Callable[..., Tensor]) -> None:
        @op(name, domain=MICROSOFT, attributes_of=function)
        def definition(
            x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor | None = None, **rest: Any
        ) -> Tensor:
            return _quantized(function(_real(x, x_scale, x_zero), **rest), scale, zero, x.dtype)

    return register


@_unary("QLinearSigmoid")
def _sigmoid(x: Tensor) -> Tensor:
    return x.map(lambda e: algebra.apply("sigmoid", e))


@_unary("QLinearLeakyRelu")
def _leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return x.map(lambda e: algebra.select(e < 0, e * alpha, e))


@_unary("QLinearSoftmax")
def _softmax(x: Tensor, *, opset: int, axis: int = -1) -> Tensor:
    axis = normal_axis(axis, x.rank)
    rows = x if opset >= 13 else x.reshape([*x.shape[:axis], dims.product(x.shape[axis:])])
    return softmax(rows, axis=axis).reshape(x.shape)


@_unary("QLinearAveragePool")
def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    channels_last: int = 0,
    count_include_pad: int = 0,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    def pooled(x: Tensor) -> Tensor:
        geometry = slide(x.shape[2:], kernel_shape, strides, None, pads, auto_pad, ceil_mode)
        # Unlike AveragePool, it counts as padding what ceil_mode lets hang over the end.
        after = tuple(
            dims.maximum((count - 1) * window.stride + window.span - window.before - extent, 0)
            for window, count, extent in zip(geometry.windows, geometry.extents, x.shape[2:], strict=True)
        )
        return window_means(x, dataclasses.replace(geometry, after=after), counts_padding=bool(count_include_pad))

    return channels_first(pooled, x, channels_last)


@_unary("QLinearGlobalAveragePool")
def _global_average_pool(x: Tensor, *, channels_last: int = 0) -> Tensor:
    return channels_first(global_average_pool, x, channels_last)


@_unary("QLinearReduceMean")
def _reduce_mean(x: Tensor, *, axes: Sequence[int], keepdims: int) -> Tensor:
    axes = normal_axes(axes, x.rank)
    mean = reduce_axes("add", x, axes) / dims.product(x.shape[axis] for axis in axes)
    return mean.reshape([extent for axis, extent in enumerate(mean.shape) if keepdims or axis not in axes])


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    require(len(inputs) % 3 == 0, "its inputs must each have a scale and a zero point")
    parts = [
        quantize_linear(_real(inputs[k], inputs[k + 1], inputs[k + 2]), scale, zero) for k in range(0, len(inputs), 3)
    ]
    return concat(*parts, axis=axis)


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(
    condition: Tensor,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    y: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    chosen = elementwise(algebra.select, condition, _real(x, x_scale, x_zero), _real(y, y_scale, y_zero))
    return quantize_linear(chosen, scale, zero)
