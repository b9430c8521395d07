"""Running sums and products."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx2c.frontend.ops.common.axes import checked_axes
from onnx2c.frontend.ops.common.precision import widen
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, pick, replaced, update
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply
from onnx2c.ir.dims import Dim
from onnx2c.ir.scalar import Expr


def accumulate(operation: str, x: Tensor, axis: Expr, *, exclusive: bool = False, reverse: bool = False) -> Tensor:
    def has_previous(at: Sequence[Dim]) -> Expr:
        return pick(
            axis, [apply("lt", k, n - 1) if reverse else apply("lt", 0, k) for k, n in zip(at, x.shape, strict=True)]
        )

    def previous(source: Tensor, at: Sequence[Dim]) -> Expr:
        return pick(axis, [source[replaced(at, a, k + 1 if reverse else k - 1)] for a, k in enumerate(at)])

    def step(result: Tensor, *order: Dim) -> tuple[Expr, Sequence[Dim], Expr]:
        at = [n - 1 - k if reverse else k for k, n in zip(order, x.shape, strict=True)]
        return has_previous(at), at, apply(operation, previous(result, at), result[at])

    def term(*at: Dim) -> Expr:
        nothing = algebra.identity(operation, x.dtype)
        return widen(algebra.select(has_previous(at), previous(x, at), nothing) if exclusive else x[at])

    return update(build(x.shape, term), x.shape, step).cast(x.dtype)


def _cumulative(operation: str) -> Callable[..., Tensor]:
    def definition(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        sizes.same(axis.size, 1, "the number of its axes and 1")
        return accumulate(operation, x, checked_axes(axis, x.rank)[0], exclusive=bool(exclusive), reverse=bool(reverse))

    return definition


op("CumSum")(_cumulative("add"))
op("CumProd")(_cumulative("mul"))
