"""Operators that make a tensor out of attributes and sizes."""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.load.stored import dtype_of
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, constant, full, vector
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, lift, select
from onnx2c.ir.dtypes import DOUBLE, FLOAT, INT64, STRING, Array, DType, is_float, is_narrow_float
from onnx2c.ir.scalar import Const, Expr
from onnx2c.options import LARGEST_SIZE

_UINT64 = np.dtype(np.uint64)


@op("Constant")
def constant_of(
    *,
    value: Array | None = None,
    sparse_value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_string: str | None = None,
    value_strings: list[str] | None = None,
) -> Tensor:
    forms: list[tuple[DType | None, list[object]]] = [
        (None, [value, sparse_value]),
        (FLOAT, [value_float, value_floats]),
        (INT64, [value_int, value_ints]),
        (STRING, [value_string, value_strings]),
    ]
    given = [constant(form, dtype) for dtype, pair in forms for form in pair if form is not None]
    sizes.require(len(given) == 1, f"it has {len(given)} values instead of one")
    return given[0]


@op("ConstantOfShape")
def constant_of_shape(shape: Tensor, *, value: Array | None = None) -> Tensor:
    sizes.require(value is None or value.size == 1, "its value is not one element")
    fill = algebra.zero(FLOAT) if value is None else Const(value.reshape(()))
    return full([sizes.size(extent, axis) for axis, extent in enumerate(shape.items())], fill)


@op("Shape")
def shape_of(x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return vector(x.shape[start:end])


@op("Size")
def size_of(x: Tensor) -> Tensor:
    return full([], x.size)


@op("EyeLike")
def eye_like(x: Tensor, *, dtype: int | None = None, k: int = 0) -> Tensor:
    sizes.require(x.rank == 2, "its input is not a matrix")
    wanted = x.dtype if dtype is None else dtype_of(dtype)
    return build(x.shape, lambda row, column: cast(apply("eq", column - row, k), wanted))


@op("Range")
def number_range(start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    wide = dtype_of(stash_type) if is_narrow_float(start.dtype) else start.dtype
    first, end, step = (cast(x.item(), wide) for x in (start, limit, delta))
    sizes.require(~step.eq(0), "its step is zero")
    if is_float(wide):
        steps = apply("ceil", cast(end - first, DOUBLE) / cast(step, DOUBLE))
        sizes.require(steps.eq(steps), "its length is not a number")
        count = algebra.maximum(cast(steps, INT64), 0)
    else:
        count = _integer_count(*(cast(x, INT64) for x in (first, end, step)))
    return build([sizes.size(count, 0)], lambda at: cast(first + lift(at, wide) * step, start.dtype))


def _integer_count(first: Expr, end: Expr, step: Expr) -> Expr:
    low, high = select(step > 0, first, end), select(step > 0, end, first)
    least, most, stride = (algebra.as_dim(x) for x in (low, high, abs(step)))
    if least is not None and most is not None and stride is not None:
        return lift(dims.ceil_divide(dims.maximum(most - least, 0), stride))
    # The distance between two int64 needs all 64 bits.
    further = (cast(high, _UINT64) - cast(low, _UINT64) - 1) / cast(abs(step), _UINT64)
    return select(low < high, cast(algebra.minimum(further, LARGEST_SIZE), INT64) + 1, 0)
