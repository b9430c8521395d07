"""Softmax and its kin. Before opset 13 they work on all axes from `axis` on, taken together."""

from __future__ import annotations

import math
from collections.abc import Callable

from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import normal_axis
from onnx2c.frontend.trace.tensor import Tensor, build, elementwise, produce, reduce_axes, replaced
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT32, is_narrow_float
from onnx2c.ir.layers import Softmax
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import new_view
from onnx2c.limits import MOST_LAYER_EXTENT


@op("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = normal_axis(axis, x.rank)
    if is_narrow_float(x.dtype):
        return softmax(x.cast(FLOAT), axis=axis).cast(x.dtype)
    if x.dtype == FLOAT and _suits_layer(x, axis):
        last = x.move_axis(axis, -1)
        rows = last.reshape([1, dims.product(last.shape[:-1]), 1, last.shape[-1]])
        layer = Softmax(new_view(FLOAT, rows.shape), rows, -math.inf, math.inf, origin=current().origin)
        return produce(layer).reshape(last.shape).move_axis(-1, axis)
    powers = elementwise(lambda a, top: apply("exp", a - top), x, reduce_axes("max", x, [axis]))
    return powers / reduce_axes("add", powers, [axis])


def _suits_layer(x: Tensor, axis: int) -> bool:
    length, rows = x.shape[axis], dims.product(replaced(x.shape, axis, 1))
    is_bounded = not dims.is_endless(x.size) and max(dims.upper(length), dims.upper(rows)) <= MOST_LAYER_EXTENT
    return (isinstance(length, int) or is_bounded) and dims.upper(x.size) > 0


@op("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axes = [normal_axis(axis, x.rank)]
    wide = x.cast(FLOAT) if is_narrow_float(x.dtype) else x
    below = wide - reduce_axes("max", wide, axes)
    total = reduce_axes("add", below, axes, lambda element: apply("exp", element))
    return (below - total.map(lambda element: apply("log", element))).cast(x.dtype)


@op("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int = -1) -> Tensor:
    axis = normal_axis(axis, x.rank)
    top, extent = reduce_axes("max", x, [axis]), x.shape[axis]

    def first_top(*at: Dim) -> Expr:
        def if_top(k: Dim) -> Expr:
            return algebra.select(x[replaced(at, axis, k)].eq(top[at]), algebra.lift(k, INT32), extent)

        return algebra.reduce_over("min", [extent], if_top)

    first = build(top.shape, first_top)
    return build(x.shape, lambda *at: algebra.cast(first[replaced(at, axis, 0)].eq(at[axis]), x.dtype))


def _on_trailing_axes(name: str, function: Callable[..., Tensor]) -> None:
    @op(name)
    def flattened(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = normal_axis(axis, x.rank)
        return function(x.reshape([*x.shape[:axis], dims.product(x.shape[axis:])])).reshape(x.shape)


_on_trailing_axes("Softmax", softmax)
_on_trailing_axes("LogSoftmax", log_softmax)
_on_trailing_axes("Hardmax", hardmax)
