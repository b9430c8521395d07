"""QuantizeLinear and DequantizeLinear. `onnx2c.passes.integers` turns what lies between them into integer layers."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes

from onnx2c.frontend.load.stored import dtype_of
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import normal_axis, require, same
from onnx2c.frontend.trace.tensor import Tensor, build, constant, reduce_axes, replaced
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT32, UINT8, is_float, is_integer
from onnx2c.ir.scalar import Expr

MICROSOFT = "com.microsoft"


@op("QuantizeLinear")
@op("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    """The division is in float unless `precision` says otherwise."""
    zero = zero or constant(0, dtype_of(output_dtype) if output_dtype else UINT8)
    require(not output_dtype or dtype_of(output_dtype) == zero.dtype, "its zero point is not of its output_dtype")
    require(is_integer(zero.dtype) or is_float(zero.dtype), "its output_dtype is not a type of numbers")
    division = dtype_of(precision) if precision else FLOAT
    x, scale = x.cast(division), scale.cast(division)

    def element(*at: Dim) -> Expr:
        value, (step, offset) = x[at], (_parameter(p, x, at, axis, block_size) for p in (scale, zero))
        if division != FLOAT:
            value, step = cast(value / step, FLOAT), algebra.const(1, FLOAT)
        if is_integer(zero.dtype):
            return algebra.quantize(value, step, offset)
        value, largest = value / step + cast(offset, FLOAT), float(ml_dtypes.finfo(zero.dtype).max)
        return cast(algebra.clip(value, -largest, largest) if saturate else value, zero.dtype)

    return build(x.shape, element)


@op("DequantizeLinear")
@op("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(
    x: Tensor, scale: Tensor, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    parameters = scale.cast(FLOAT), zero or constant(0, x.dtype)

    def element(*at: Dim) -> Expr:
        return dequantized(x[at], *(_parameter(p, x, at, axis, block_size) for p in parameters))

    y = build(x.shape, element).cast(dtype_of(output_dtype) if output_dtype else scale.dtype)
    note_levels(y, x)
    return y


def note_levels(real: Tensor, levels: Tensor) -> None:
    """Keep the int32 values behind a constant, since float32 drops the low bits of a large bias."""
    if levels.dtype == INT32 and levels.size == real.size and (values := levels.weights) is not None:
        current().wide_levels[real.buffer] = values.ravel()


def dequantized(x: Expr, scale: Expr, zero: Expr) -> Expr:
    if is_integer(x.dtype):
        return algebra.dequantize(x, scale, zero)
    return (cast(x, FLOAT) - cast(zero, FLOAT)) * scale


@op("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    scale, zero = dynamic_parameters(x)
    return quantize_linear(x, scale, zero), scale, zero


def dynamic_parameters(x: Tensor) -> tuple[Tensor, Tensor]:
    """The scale and the uint8 zero point that cover the tensor's values, and zero."""
    low = reduce_axes("min", x, range(x.rank)).reshape([]).map(lambda e: algebra.minimum(e, 0))
    high = reduce_axes("max", x, range(x.rank)).reshape([]).map(lambda e: algebra.maximum(e, 0))
    scale = (high - low).map(lambda span: algebra.select(span.eq(0), 1, span / 255))
    return scale, quantize_linear(0 - low, scale)


def for_rows(parameter: Tensor) -> Tensor:
    """A scale or zero point of a product's left operand, shaped to broadcast against it."""
    return parameter.reshape([] if parameter.size == 1 else [*parameter.shape, 1][: max(parameter.rank, 2)])


def for_columns(parameter: Tensor) -> Tensor:
    return parameter.reshape([]) if parameter.size == 1 else parameter


def _parameter(values: Tensor, x: Tensor, at: Sequence[Dim], axis: int, block_size: int) -> Expr:
    """The scale or zero point of an element of `x`: one for the tensor, for each slice, or for each block."""
    if values.size == 1:
        return values.item()
    axis = normal_axis(axis, x.rank)
    require(not block_size or values.rank == x.rank, "its scales and its input differ in rank")
    if not block_size:
        same(values.size, x.shape[axis], "the number of its scales and the size of their axis")
        return values.flat(at[axis])
    for extent, blocks in zip(
        values.shape, replaced(x.shape, axis, dims.ceil_divide(x.shape[axis], block_size)), strict=True
    ):
        same(extent, blocks, "the shapes of its scales and of its blocks")
    return values[replaced(at, axis, at[axis] // block_size)]
