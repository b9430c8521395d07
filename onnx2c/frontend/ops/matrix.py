"""Matrix products."""

from __future__ import annotations

from onnx2c.frontend.ops.convolution import conv_layer, stored_weights
from onnx2c.frontend.registry import op
from onnx2c.frontend.sizes import broadcast_position, broadcast_shapes, require, same
from onnx2c.frontend.tensor import Tensor, build
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, FLOAT, is_float, is_narrow_float
from onnx2c.ir.layers import Window
from onnx2c.ir.scalar import Expr


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    require(a.rank > 0 and b.rank > 0, "its operands are scalars")
    left = a.reshape([1, *a.shape]) if a.rank == 1 else a
    right = b.reshape([*b.shape, 1]) if b.rank == 1 else b
    depth = same(left.shape[-1], right.shape[-2], "the inner sizes of its matrices")
    batch = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = [*batch, *a.shape[-2:-1], *b.shape[1:][-1:]]
    wide = FLOAT if is_narrow_float(a.dtype) else a.dtype

    def element(*at: Dim) -> Expr:
        def product(k: Dim) -> Expr:
            x = left[(*broadcast_position(at[:-2], left.shape[:-2]), at[-2], k)]
            y = right[(*broadcast_position(at[:-2], right.shape[:-2]), k, at[-1])]
            return algebra.cast(x, wide) * algebra.cast(y, wide)

        return algebra.cast(algebra.sum_over([depth], product), a.dtype)

    return (_dense(left, right, depth) or build([*batch, left.shape[-2], right.shape[-1]], element)).reshape(shape)


def _dense(x: Tensor, w: Tensor, depth: Dim) -> Tensor | None:
    """A product with one constant matrix is a 1x1 convolution over a column of rows."""
    if x.dtype != FLOAT or dims.product(w.shape[:-2]) != 1 or dims.upper(x.size) == 0:
        return None
    stored = stored_weights(w.reshape(w.shape[-2:]).transpose([1, 0]))
    if stored is None:
        return None
    rows = dims.product(x.shape[:-1])
    return conv_layer(
        x.reshape([1, rows, 1, depth]), stored[0][:, None, None], stored[1], [rows, 1], Window(), Window()
    )


@op("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    require(a.rank == b.rank == 2, "its operands are not matrices")
    y = matmul(a.transpose([1, 0]) if transA else a, b.transpose([1, 0]) if transB else b)
    is_exact = is_float(a.dtype) or (float(alpha).is_integer() and float(beta).is_integer())
    wide = a.dtype if is_exact else DOUBLE
    y = y.cast(wide) * alpha
    return (y if c is None or beta == 0 else y + c.cast(wide) * beta).cast(a.dtype)
