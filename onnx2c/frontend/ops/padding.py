"""Pad."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.errors import quoted
from onnx2c.frontend.ops.common.axes import checked_axes, per_axis
from onnx2c.frontend.ops.common.windows import inside
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, constant
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, lift
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT64
from onnx2c.ir.scalar import Expr


@op("Pad")
def pad_by_attributes(x: Tensor, *, pads: list[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return pad(x, constant(pads, INT64), constant(value, x.dtype), mode=mode)


@op("Pad", since=11)
def pad(
    x: Tensor, pads: Tensor, value: Tensor | None = None, axes: Tensor | None = None, *, mode: str = "constant"
) -> Tensor:
    sizes.require(mode in ("constant", "edge", "reflect", "wrap"), f"its mode {quoted(mode)} is not known")
    chosen = checked_axes(constant(range(x.rank), INT64) if axes is None else axes, x.rank)
    amounts = [cast(amount, INT64) for amount in pads.items()]
    before, after = (
        [sizes.operand(amount) for amount in per_axis(chosen, half, [lift(0)] * x.rank)]
        for half in (amounts[: len(chosen)], amounts[len(chosen) :])
    )
    if all(amount == 0 for amount in before + after):
        return x
    margins = list(zip(x.shape, before, after, strict=True))
    shape = [sizes.size(extent + ahead + behind, axis) for axis, (extent, ahead, behind) in enumerate(margins)]
    if mode == "constant":
        fill = algebra.zero(x.dtype) if value is None or value.size == 0 else value.item()

        def element(*at: Dim) -> Expr:
            source = [k - ahead for k, ahead in zip(at, before, strict=True)]
            grown = [axis for axis in range(x.rank) if max(dims.upper(before[axis]), dims.upper(after[axis])) > 0]
            is_inside = inside([source[axis] for axis in grown], [x.shape[axis] for axis in grown])
            return algebra.select(is_inside, x[source], fill)

        return build(shape, element)
    for margin, extent in zip(margins, shape, strict=True):
        if max(map(dims.upper, margin[1:])) > 0:
            sizes.require(apply("lt", 0, _kept(*margin)) | apply("eq", extent, 0), "it has no elements to pad with")
    return build(shape, lambda *at: x[[_source(mode, k, margin) for k, margin in zip(at, margins, strict=True)]])


def _kept(extent: Dim, ahead: Dim, behind: Dim) -> Dim:
    """What negative pads leave. They crop before the others pad."""
    return extent + dims.minimum(ahead, 0) + dims.minimum(behind, 0)


def _source(mode: str, at: Dim, margin: Sequence[Dim]) -> Dim:
    _, ahead, behind = margin
    if max(dims.upper(ahead), dims.upper(behind)) <= 0:
        return at - ahead
    last, at = dims.maximum(_kept(*margin) - 1, 0), at - dims.maximum(ahead, 0)
    if mode == "edge":
        at = dims.clamp(at, 0, last)
    elif mode == "wrap":
        at = at % (last + 1)
    else:
        bounces_once = dims.at_most(ahead, last) and dims.at_most(behind, last)
        at = dims.maximum(at, -at) if bounces_once else at % dims.maximum(2 * last, 1)
        at = dims.minimum(at, 2 * last - at)
    return at - dims.minimum(ahead, 0)
