"""Products of integers whose zero points may be known only at run time, as dynamic quantisation writes them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.frontend.ops.convolution import grouped_input, kernel_taps, window_sums
from onnx2c.frontend.ops.matrix import as_matrices, row_sums
from onnx2c.frontend.ops.quantization import MICROSOFT, dynamic_quantize_linear
from onnx2c.frontend.ops.quantized_operators import for_columns, for_rows
from onnx2c.frontend.registry import op
from onnx2c.frontend.sizes import broadcast_shapes, same
from onnx2c.frontend.tensor import Tensor
from onnx2c.frontend.windows import slide
from onnx2c.ir.algebra import cast
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT32
from onnx2c.ir.scalar import Expr


def _centred(x: Tensor, zero: Tensor | None, at: Sequence[Dim]) -> Expr:
    return cast(x[at], INT32) - (cast(zero.broadcast_at(at), INT32) if zero else 0)


def _checked(zero: Tensor, x: Tensor) -> Tensor:
    for extent, joint in zip(x.shape, broadcast_shapes(x.shape, zero.shape), strict=True):
        same(extent, joint, "the sizes of an operand and its zero points")
    return zero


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
    return window_sums(x, w, geometry, group, lambda at, tap: _centred(x, x_zero, at) * _centred(w, w_zero, tap))


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a, b, shape = as_matrices(a, b)
    a_zero, b_zero = a_zero and _checked(for_rows(a_zero), a), b_zero and _checked(for_columns(b_zero), b)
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
