"""Products of integers whose zero points may be known only at run time, as dynamic quantisation writes them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.frontend.builder import current
from onnx2c.frontend.ops.convolution import convolve, grouped_input, kernel_taps, window_sums
from onnx2c.frontend.ops.matrix import as_matrices, matmul, row_sums
from onnx2c.frontend.ops.quantization import MICROSOFT, dequantized, dynamic_quantize_linear
from onnx2c.frontend.ops.quantized_operators import for_columns, for_rows
from onnx2c.frontend.registry import op
from onnx2c.frontend.sizes import broadcast_shapes, same
from onnx2c.frontend.tensor import Tensor, build, constant, elementwise
from onnx2c.frontend.windows import has_layer_form, slide
from onnx2c.ir import dims
from onnx2c.ir.algebra import cast
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT8, INT32, INT64, limits
from onnx2c.ir.scalar import Expr
from onnx2c.target.cpu import Feature

_LARGEST_EXACT = 2**24  # float holds every integer up to here
_FEWEST_ROWS = 8  # with fewer, converting the weights costs what the kernel saves
_MOST_WIDENED = 8192  # weights that a kernel may keep in 16 bits, as it does if their zero point takes them past 8


def _centred(x: Tensor, zero: Tensor | None, at: Sequence[Dim]) -> Expr:
    return cast(x[at], INT32) - (cast(zero.broadcast_at(at), INT32) if zero else 0)


def _checked(zero: Tensor, x: Tensor) -> Tensor:
    for extent, joint in zip(x.shape, broadcast_shapes(x.shape, zero.shape), strict=True):
        same(extent, joint, "the sizes of an operand and its zero points")
    return zero


def _as_floats(x: Tensor, zero: Tensor | None) -> Tensor:
    return build(x.shape, lambda *at: cast(_centred(x, zero, at), FLOAT))


def _for_float_kernel(w: Tensor, zero: Tensor | None, x: Tensor, filter_axis: int) -> Tensor | None:
    """The weights as floats, where an FPU gives the same sums faster. The integer kernels need a fixed zero point."""
    options, zero = current().options, zero or constant(0, w.dtype)
    values, offsets = w.constant, zero.constant
    if not options.cpu.has(Feature.FPU) or options.optimize != "speed" or values is None or offsets is None:
        return None
    centred = values.astype(INT64) - offsets
    if centred.size > _MOST_WIDENED and not np.array_equal(centred, centred.astype(INT8)):
        return None
    magnitudes = np.abs(centred).swapaxes(0, filter_axis).sum(axis=tuple(range(1, w.rank)))
    low, high = limits(x.dtype)
    if (high - low) * int(magnitudes.max(initial=0)) > _LARGEST_EXACT:
        return None
    return elementwise(dequantized, w, constant(1, FLOAT), zero)


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry = slide(x.shape[2:], kernel_taps(w, kernel_shape), strides, dilations, pads, auto_pad)
    x, x_zero = grouped_input(x, w, group), x_zero and _checked(for_columns(x_zero), x)
    w_zero = w_zero and _checked(w_zero.reshape([w_zero.size, *[1] * (w.rank - 1)]), w)
    if (weights := _for_float_kernel(w, w_zero, x, filter_axis=0)) and has_layer_form(x):
        return convolve(_as_floats(x, x_zero), weights, geometry, group).cast(INT32)
    return window_sums(x, w, geometry, group, lambda at, tap: _centred(x, x_zero, at) * _centred(w, w_zero, tap))


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a, b, shape = as_matrices(a, b)
    a_zero, b_zero = a_zero and _checked(for_rows(a_zero), a), b_zero and _checked(for_columns(b_zero), b)
    is_reused = b.rank == 2 and dims.upper(dims.product(a.shape[:-1])) >= _FEWEST_ROWS
    if is_reused and (weights := _for_float_kernel(b, b_zero, a, filter_axis=1)):
        return matmul(_as_floats(a, a_zero), weights).cast(INT32).reshape(shape)
    return row_sums(a, b, lambda i, j: _centred(a, a_zero, i) * _centred(b, b_zero, j)).reshape(shape)


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scale = for_rows(a_scale).cast(FLOAT) * for_columns(b_scale).cast(FLOAT)
    y = (matmul_integer(a, b, a_zero, b_zero).cast(FLOAT) * scale).cast(a_scale.dtype)
    return y + bias if bias else y


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero, bias)
