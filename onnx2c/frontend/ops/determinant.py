"""Det, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

from onnx2c.frontend.ops.common.extremes import first_largest
from onnx2c.frontend.ops.common.precision import widened
from onnx2c.frontend.trace.loops import repeat
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require_rank, same
from onnx2c.frontend.trace.tensor import Tensor, build, full
from onnx2c.ir import dims
from onnx2c.ir.algebra import apply, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.scalar import Expr


@op("Det")
def determinant(x: Tensor) -> Tensor:
    require_rank(x, 2)
    count, order = dims.product(x.shape[:-2]), same(x.shape[-2], x.shape[-1], "the sides of its matrices")

    def eliminate(k: Dim, a: Tensor, product: Tensor) -> list[Tensor]:
        pivot_row = first_largest(build([count, order], lambda m, i: select(apply("lt", i, k), -1, abs(a[m, i, k]))))

        def reduced(m: Dim, i: Dim, j: Dim) -> Expr:
            def swapped(column: Dim) -> Expr:
                return select(apply("eq", i, pivot_row(m)), a[m, k, column], a[m, i, column])

            pivot = a[m, pivot_row(m), k]
            return select(pivot.eq(0) | apply("le", i, k), 0, swapped(j) - swapped(k) / pivot * a[m, pivot_row(m), j])

        def signed_pivot(m: Dim) -> Expr:
            return select(apply("eq", pivot_row(m), k), a[m, k, k], -a[m, pivot_row(m), k])

        return [build(a.shape, reduced), product * build([count], signed_pivot)]

    matrices = widened(x).reshape([count, order, order])
    return repeat(order, [matrices, full([count], 1, matrices.dtype)], eliminate)[1].reshape(x.shape[:-2]).cast(x.dtype)
