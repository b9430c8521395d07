"""Pools."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx2c.frontend.ops.common.precision import widen, widened, works_in_float
from onnx2c.frontend.ops.common.windows import (
    Geometry,
    check_window,
    from_channels_last,
    has_layer_form,
    inside,
    padded,
    slide,
    to_channels_last,
)
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same, size
from onnx2c.frontend.trace.tensor import Tensor, build, full, produce, reduce_axes, update
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, flip, reduce_over, select, sum_over
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT8, INT32, INT64, UINT8, extremes, is_narrow_float
from onnx2c.ir.layers import ChannelSum, Pool
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import flatten, new_view, unflatten


@op("MaxPool")
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    storage_order: int = 0,
    strides: Sequence[int] | None = None,
) -> tuple[Tensor, ...]:
    geometry = slide(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    y = _largest(x.map(flip), geometry).map(flip) if x.dtype == UINT8 else _largest(x, geometry)
    if not any(output.is_needed for output in current().outputs[1:]):
        return (y,)
    count, order = math.prod(kernel_shape), -1 if storage_order else 1

    def position(n: Dim, c: Dim, *at: Dim) -> Expr:
        def if_largest(*tap: Dim) -> Expr:
            is_it = padded(x, [n, c, *geometry.reach(at, tap)], False, lambda e: e.eq(y[(n, c, *at)]) | ~e.eq(e))
            return select(is_it, algebra.lift(flatten(tap, kernel_shape), INT32), count - 1)

        first = algebra.trusted_index(reduce_over("min", kernel_shape, if_largest), 0, count - 1)
        reach = geometry.reach(at, unflatten(first, kernel_shape))
        return algebra.lift(flatten([n, c, *reach[::order]], [*x.shape[:2], *x.shape[2:][::order]]), INT64)

    return y, build(y.shape, position)


def _largest(x: Tensor, geometry: Geometry) -> Tensor:
    if (works_in_float(x) or x.dtype == INT8) and _fits_layer(x, geometry):
        return _pool_layer(widened(x), geometry, is_mean=False).cast(x.dtype)
    lowest = extremes(x.dtype)[0]

    def element(n: Dim, c: Dim, *at: Dim) -> Expr:
        return reduce_over("max", geometry.taps, lambda *tap: padded(x, [n, c, *geometry.reach(at, tap)], lowest))

    return build([*x.shape[:2], *geometry.extents], element)


@op("AveragePool")
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry = slide(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return window_means(x, geometry, counts_padding=bool(count_include_pad))


def window_means(x: Tensor, geometry: Geometry, *, counts_padding: bool) -> Tensor:
    axes = list(zip(geometry.windows, x.shape[2:], geometry.after, geometry.extents, strict=True))
    if all(w.taps == w.span == n and w.before == 0 and count == 1 for w, n, _, count in axes):
        return global_average_pool(x)
    # With ceil_mode a window may hang over the declared padding, and that part never counts.
    overhangs = not all(
        dims.at_most((count - 1) * w.stride + w.span, w.before + n + after) for w, n, after, count in axes
    )
    if works_in_float(x) and _fits_layer(x, geometry) and not (counts_padding and overhangs):
        return _pool_layer(widened(x), geometry, is_mean=True, counts_padding=counts_padding).cast(x.dtype)
    wide = FLOAT if is_narrow_float(x.dtype) else x.dtype
    margins = [(w.before, after) if counts_padding else (0, 0) for w, _, after, _ in axes]

    def element(n: Dim, c: Dim, *at: Dim) -> Expr:
        def counts(*tap: Dim) -> Expr:
            position = [reach + before for reach, (before, _) in zip(geometry.reach(at, tap), margins, strict=True)]
            return cast(inside(position, [n + a + b for n, (a, b) in zip(x.shape[2:], margins, strict=True)]), INT32)

        total = sum_over(geometry.taps, lambda *tap: cast(padded(x, [n, c, *geometry.reach(at, tap)], 0), wide))
        return cast(total / cast(sum_over(geometry.taps, counts), wide), x.dtype)

    return build([*x.shape[:2], *geometry.extents], element)


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    if works_in_float(x) and has_layer_form(x):
        result = new_view(FLOAT, [x.shape[0], 1, 1, x.shape[1]])
        layer = ChannelSum(result, to_channels_last(widened(x)), -math.inf, math.inf, origin=current().origin)
        total = from_channels_last(produce(layer), x.rank)
    else:
        total = reduce_axes("add", widened(x), range(2, x.rank))
    return (total / dims.product(x.shape[2:])).cast(x.dtype)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return reduce_axes("max", x, range(2, x.rank))


@op("LpPool")
def lp_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] | None = None,
    p: int = 2,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry = slide(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)

    def element(n: Dim, c: Dim, *at: Dim) -> Expr:
        def term(*tap: Dim) -> Expr:
            return padded(x, [n, c, *geometry.reach(at, tap)], 0, lambda e: _power(e, p))

        return cast(_root(sum_over(geometry.taps, term), p), x.dtype)

    return build([*x.shape[:2], *geometry.extents], element)


@op("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return lp_norm(x, range(2, x.rank), p).cast(x.dtype)


def lp_norm(x: Tensor, axes: Sequence[int], p: int) -> Tensor:
    return reduce_axes("add", x, axes, lambda e: _power(e, p)).map(lambda total: _root(total, p))


def _power(x: Expr, p: int) -> Expr:
    require(p > 0, f"its p is {p}, but must be positive")
    return widen(x) * widen(x) if p == 2 else algebra.apply("pow", abs(widen(x)), p)


def _root(x: Expr, p: int) -> Expr:
    return algebra.apply("sqrt", x) if p == 2 else algebra.apply("pow", x, 1 / p)


@op("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Tensor | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    rank = x.rank - 2
    strides, _, pads = check_window(rank, kernel_shape, strides, None, pads)
    spatial = [(n - 1) * strides[a] + kernel_shape[a] - pads[a] - pads[rank + a] for a, n in enumerate(x.shape[2:])]
    wanted = output_shape.dims() if output_shape else [*x.shape[:2], *spatial]
    y = full([size(extent, axis) for axis, extent in enumerate(wanted)], 0, x.dtype)

    def place(_: Tensor, k: Dim) -> tuple[bool, list[Dim], Expr]:
        return True, [algebra.checked_index(indices.flat(k), y.size, negative=False)], x.flat(k)

    count = same(x.size, indices.size, "the numbers of its values and indices")
    return update(y.reshape([y.size]), [count], place).reshape(y.shape)


def _fits_layer(x: Tensor, geometry: Geometry) -> bool:
    """A layer needs a tap inside the input in every window."""
    return has_layer_form(x) and all(
        dims.upper(window.before) < window.span > dims.upper(after) and window.dilation <= max(dims.lower(extent), 1)
        for window, after, extent in zip(geometry.windows, geometry.after, x.shape[2:], strict=True)
    )


def _pool_layer(x: Tensor, geometry: Geometry, *, is_mean: bool, counts_padding: bool = False) -> Tensor:
    for extent in x.shape[2:]:  # padding alone would make a window, and ONNX Runtime refuses that too
        require(algebra.apply("lt", 0, extent), "its input is empty along an axis that it pools")
    result = new_view(x.dtype, [x.shape[0], *[*geometry.extents, 1][:2], x.shape[1]])
    low, high = extremes(x.dtype)
    source, (rows, columns) = to_channels_last(x), geometry.planar()
    layer = Pool(result, source, low, high, is_mean, rows, columns, counts_padding, origin=current().origin)
    return from_channels_last(produce(layer), x.rank)
