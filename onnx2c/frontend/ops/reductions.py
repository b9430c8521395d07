"""Reductions along axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from onnx2c.frontend.ops.common.axes import checked_axes, is_among, without_axes
from onnx2c.frontend.ops.pooling import global_average_pool
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, constant, elementwise, replaced
from onnx2c.ir import dims
from onnx2c.ir.algebra import apply, cast, lift, reduce_over, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import BOOL, DOUBLE, FLOAT, INT32, INT64, UINT8, is_float, is_narrow_float
from onnx2c.ir.scalar import Expr


@dataclass(frozen=True)
class _Axes:
    """Each axis has its extent in one of the two shapes, and 1 in the other. The run may decide which."""

    kept: Sequence[Dim]
    reduced: Sequence[Dim]

    def combine(self, operation: str, x: Tensor, term: Callable[..., Expr] = lambda e: e, *others: Tensor) -> Tensor:
        """`term` gets each element, and those of `others` at the result's position."""

        def element(*at: Dim) -> Expr:
            def read(*along: Dim) -> Expr:
                return term(x[[a + b for a, b in zip(at, along, strict=True)]], *(other[at] for other in others))

            return reduce_over(operation, self.reduced, read)

        return build(self.kept, element)


def _define(name: str, axes_as_input_since: int = 18) -> Callable[[Callable[[Tensor, _Axes], Tensor]], None]:
    def register(function: Callable[[Tensor, _Axes], Tensor]) -> None:
        @op(name, since=axes_as_input_since)
        def by_input(
            x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Tensor:
            if axes is None or axes.size == 0:
                axes = constant(range(0 if noop_with_empty_axes else x.rank), INT64)
            chosen = checked_axes(axes, x.rank)
            wide = x.cast(FLOAT if is_narrow_float(x.dtype) else UINT8 if x.dtype == BOOL else x.dtype)
            result = function(wide, _divide(x.shape, chosen, is_output=bool(keepdims))).cast(x.dtype)
            return result if keepdims else result.reshape(without_axes(x.shape, chosen))

        @op(name)
        def by_attribute(x: Tensor, *, axes: list[int] | None = None, keepdims: int = 1) -> Tensor:
            return by_input(x, constant(axes or [], INT64), keepdims=keepdims)

    return register


def _divide(shape: Sequence[Dim], axes: Sequence[Expr], *, is_output: bool) -> _Axes:
    kept, reduced = [], []
    for axis, extent in enumerate(shape):
        is_reduced, most = is_among(axis, axes), dims.maximum(extent, 1)
        left = select(is_reduced, 1, extent)
        kept.append(sizes.size(left, axis, most=most) if is_output else sizes.measured(left, 0, most))
        reduced.append(sizes.measured(select(is_reduced, extent, 1), 0, most))
    return _Axes(kept, reduced)


def _real(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.cast(DOUBLE)


_define("ReduceSum", axes_as_input_since=13)(lambda x, axes: axes.combine("add", x))
_define("ReduceProd")(lambda x, axes: axes.combine("mul", x))
_define("ReduceMin")(lambda x, axes: axes.combine("min", x))
_define("ReduceMax")(lambda x, axes: axes.combine("max", x))
_define("ReduceL1")(lambda x, axes: axes.combine("add", x, abs))
_define("ReduceSumSquare")(lambda x, axes: axes.combine("add", x, lambda e: e * e))
_define("ReduceL2")(
    lambda x, axes: axes.combine("add", _real(x), lambda e: e * e).map(functools.partial(apply, "sqrt"))
)
_define("ReduceLogSum")(lambda x, axes: axes.combine("add", _real(x)).map(functools.partial(apply, "log")))


@_define("ReduceMean")
def _mean(x: Tensor, axes: _Axes) -> Tensor:
    is_spatial = x.rank in (3, 4) and list(axes.reduced) == [1, 1, *x.shape[2:]] and x.shape[1] != 1
    if x.dtype == FLOAT and is_spatial and dims.lower(x.size) > 0:
        return global_average_pool(x)
    is_channels_last = x.rank == 4 and list(axes.reduced) == [1, *x.shape[1:3], 1] and x.shape[3] != 1
    if x.dtype == FLOAT and is_channels_last and 1 not in x.shape[1:3] and dims.lower(x.size) > 0:
        return global_average_pool(x.transpose([0, 3, 1, 2])).reshape(axes.kept)
    return axes.combine("add", x) / dims.product(axes.reduced)


@_define("ReduceLogSumExp")
def _log_sum_exp(x: Tensor, axes: _Axes) -> Tensor:
    x = _real(x)
    top = axes.combine("max", x).map(lambda e: select(abs(e) < math.inf, e, 0))
    total = axes.combine("add", x, lambda e, shift: apply("exp", e - shift), top)
    return elementwise(lambda e, shift: apply("log", e) + shift, total, top)


def _position_of(operation: str) -> Callable[..., Tensor]:
    def position(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        axis = sizes.normal_axis(axis, x.rank)
        extent, shape = x.shape[axis], replaced(x.shape, axis, 1)
        sizes.require(apply("lt", 0, extent) | apply("eq", dims.product(shape), 0), "its axis is empty")

        def element(*at: Dim) -> Expr:
            if select_last_index:
                from_end = reduce_over(operation, [extent], lambda k: x[replaced(at, axis, extent - 1 - k)])
                return cast(lift(extent - 1, INT32) - from_end, INT64)
            return cast(reduce_over(operation, [extent], lambda k: x[replaced(at, axis, k)]), INT64)

        return build(shape, element).reshape(shape if keepdims else shape[:axis] + shape[axis + 1 :])

    return position


op("ArgMax")(_position_of("argmax"))
op("ArgMin")(_position_of("argmin"))
