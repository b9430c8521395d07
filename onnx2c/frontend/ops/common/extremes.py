"""The position of the largest of some values."""

from __future__ import annotations

from collections.abc import Callable

from onnx2c.frontend.trace.tensor import Tensor, build
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.scalar import Expr


def first_largest(rows: Tensor) -> Callable[[Dim], Dim]:
    """For a row of [rows, n], the index of its first largest element. It is in range even among NaNs."""
    count, last = rows.shape[1], dims.maximum(rows.shape[1] - 1, 0)
    largest = build(rows.shape[:1], lambda row: algebra.reduce_over("max", [count], lambda k: rows[row, k]))

    def first(row: Dim) -> Expr:
        def if_largest(k: Dim) -> Expr:
            return algebra.select(rows[row, k] < largest[row], last, algebra.lift(k, INT32))

        return algebra.reduce_over("min", [count], if_largest)

    indices = build(rows.shape[:1], first)
    return lambda row: algebra.trusted_index(indices[row], 0, dims.upper(last))
