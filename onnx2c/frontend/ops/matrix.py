"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx2c.frontend.ops.common.layer_weights import blocked_weights, stored_weights
from onnx2c.frontend.ops.common.precision import widened, works_in_float
from onnx2c.frontend.ops.convolution import conv_layer, factor
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import broadcast_position, broadcast_shapes, require, same
from onnx2c.frontend.trace.tensor import Tensor, build, produce
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Binary, Dim, Index
from onnx2c.ir.dtypes import DOUBLE, FLOAT, is_float
from onnx2c.ir.layers import BlockedDense, Window
from onnx2c.ir.scalar import Expr, loads
from onnx2c.ir.views import new_view


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return _product(a, b)


def _product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """The caller adds the bias. A layer only takes note of its integers."""
    left, right, shape = as_matrices(a, b)
    y = _dense(left, right, left.shape[-1], bias) or _dense_from_left(left, right)
    y = y or row_sums(left, right, lambda i, j: factor(left, i) * factor(right, j))
    return y.cast(a.dtype).reshape(shape)


def as_matrices(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, list[Dim]]:
    """Both operands with a rank of 2 or more and one inner size, and the shape of their product."""
    require(a.rank > 0 and b.rank > 0, "its operands are scalars")
    left = [1, *a.shape] if a.rank == 1 else a.shape
    right = [*b.shape, 1] if b.rank == 1 else b.shape
    depth = same(left[-1], right[-2], "the inner sizes of its matrices")
    shape = [*broadcast_shapes(left[:-2], right[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:]]
    return a.reshape([*left[:-1], depth]), b.reshape([*right[:-2], depth, right[-1]]), shape


def row_sums(a: Tensor, b: Tensor, product: Callable[[list[Dim], list[Dim]], Expr]) -> Tensor:
    """A matrix product with no kernel: sums of `product(position in a, position in b)`."""

    def element(*at: Dim) -> Expr:
        left, right = (broadcast_position(at[:-2], x.shape[:-2]) for x in (a, b))
        return _blocked_sum(a.shape[-1], lambda k: product([*left, at[-2], k], [*right, k, at[-1]]))

    return build([*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]], element)


def _blocked_sum(count: Dim, term: Callable[[Dim], Expr]) -> Expr:
    """Where the terms have a scale for each block, an outer loop over blocks reads each scale once."""
    k = Index(count)
    atoms = (atom for load in loads(term(k)) for monomial in dims.terms(load.offset) for atom in monomial)
    divisors = (atom.right for atom in atoms if isinstance(atom, Binary) and atom.operator == "//" and atom.left is k)
    block = max((n for n in divisors if isinstance(n, int) and count % n == 0), default=1)
    return algebra.sum_over([count // block, block], lambda outer, inner: term(outer * block + inner))


def _dense(x: Tensor, w: Tensor, depth: Dim, bias: Tensor | None = None) -> Tensor | None:
    """A product with one constant matrix is a 1x1 convolution over a column of rows."""
    if not works_in_float(x) or dims.product(w.shape[:-2]) != 1 or dims.upper(x.size) == 0:
        return None
    filters, rows = widened(w.reshape(w.shape[-2:]).transpose([1, 0])), dims.product(x.shape[:-1])
    source = widened(x).reshape([1, rows, 1, depth])
    if stored := stored_weights(filters, bias):
        return conv_layer(source, stored._replace(values=stored.values[:, None, None]), [rows, 1], Window(), Window())
    return blocked_dense(source, filters)


def blocked_dense(x: Tensor, filters: Tensor, *, rounds_source: bool = False) -> Tensor | None:
    """`x` times the transpose of `filters`, if those are integers with a scale for each block."""
    if dims.upper(x.size) == 0 or not (blocked := blocked_weights(filters)):
        return None
    count, rows = len(blocked[0]), dims.product(x.shape[:-1])
    result, source = new_view(FLOAT, [1, rows, 1, count]), x.reshape([1, rows, 1, x.shape[-1]])
    form = *blocked, np.zeros(count, FLOAT), rounds_source and blocked[2] <= BlockedDense.MOST_ROUNDED_BLOCK
    layer = BlockedDense(result, source, -math.inf, math.inf, *form, origin=current().origin)
    return produce(layer).reshape([*x.shape[:-1], count])


def _dense_from_left(w: Tensor, x: Tensor) -> Tensor | None:
    """`w @ x`, as a filter bank is often applied, is the transpose of a dense layer on the transpose of `x`."""
    if not current().is_constant(w.buffer) or current().is_constant(x.buffer):
        return None
    y = _dense(x.move_axis(-1, -2), w.move_axis(-1, -2), w.shape[-1])
    return y and y.reshape([*x.shape[:-2], x.shape[-1], w.shape[-2]]).move_axis(-1, -2)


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
    require(b.rank == 2 and (a.rank == 2 or current().opset >= 29), "its operands are not matrices")
    y = _product(a.move_axis(-1, -2) if transA and a.rank > 1 else a, b.transpose([1, 0]) if transB else b, c)
    is_exact = is_float(a.dtype) or (float(alpha).is_integer() and float(beta).is_integer())
    wide = a.dtype if is_exact else DOUBLE
    y = y.cast(wide) * alpha
    return (y if c is None or beta == 0 else y + c.cast(wide) * beta).cast(a.dtype)
