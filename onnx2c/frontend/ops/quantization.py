"""QuantizeLinear and DequantizeLinear. `onnx2c.passes.integers` turns what lies between them into integer layers."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.frontend.load import dtype_of
from onnx2c.frontend.registry import op
from onnx2c.frontend.sizes import normal_axis, require, same
from onnx2c.frontend.tensor import Tensor, build, constant, replaced
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, UINT8, is_integer
from onnx2c.ir.scalar import Expr


@op("QuantizeLinear")
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
) -> Tensor:
    zero = zero or constant(0, dtype_of(output_dtype) if output_dtype else UINT8)
    require(is_integer(zero.dtype), "it quantises to a float type")
    x, scale = x.cast(FLOAT), scale.cast(FLOAT)

    def element(*at: Dim) -> Expr:
        return algebra.quantize(x[at], *(_parameter(p, x, at, axis, block_size) for p in (scale, zero)))

    return build(x.shape, element)


@op("DequantizeLinear")
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    require(is_integer(x.dtype), "it dequantises a float type")
    parameters = scale.cast(FLOAT), zero or constant(0, x.dtype)

    def element(*at: Dim) -> Expr:
        return algebra.dequantize(x[at], *(_parameter(p, x, at, axis, block_size) for p in parameters))

    return build(x.shape, element).cast(dtype_of(output_dtype) if output_dtype else scale.dtype)


def _parameter(values: Tensor, x: Tensor, at: Sequence[Dim], axis: int, block_size: int) -> Expr:
    """The scale or zero point of an element of `x`: one for the tensor, for each slice, or for each block."""
    if values.size == 1:
        return values.item()
    axis = normal_axis(axis, x.rank)
    if not block_size:
        same(values.size, x.shape[axis], "the number of its scales and the size of their axis")
        return values.flat(at[axis])
    for extent, blocks in zip(
        values.shape, replaced(x.shape, axis, dims.ceil_divide(x.shape[axis], block_size)), strict=True
    ):
        same(extent, blocks, "the shapes of its scales and of its blocks")
    return values[replaced(at, axis, at[axis] // block_size)]
