"""Operators that read an image at coordinates that come from data. Every index is clamped, whatever the data."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.common.interpolation import clamped_index, cubic, sum_of_taps, triangle
from onnx2c.frontend.ops.common.precision import real
from onnx2c.frontend.ops.common.windows import slide
from onnx2c.frontend.ops.convolution import add_bias, grouped_input, kernel_taps
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, require_rank, same, size
from onnx2c.frontend.trace.tensor import Tensor, build
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, lift, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, FLOAT, INT32, is_integer
from onnx2c.ir.scalar import Expr, Status
from onnx2c.ir.views import flatten

_MOST_SAMPLES = 1 << 12  # along one side of a RoiAlign bin


def _require_pixels(x: Tensor) -> None:
    require(apply("lt", 0, dims.product(x.shape[2:])), "it samples an empty image")


def _pixel(x: Tensor, plane: Sequence[Dim], point: Sequence[Expr], *, zero_outside: bool) -> Expr:
    """The element at whole coordinates. Outside the image that is zero, or the nearest one."""
    pairs = list(zip(point, x.shape[2:], strict=True))
    value = x[[*plane, *(clamped_index(at, extent) for at, extent in pairs)]]
    for at, extent in pairs if zero_outside else ():
        value = select((at >= 0) & (at < extent), value, 0)
    return value


def _linear(x: Tensor, plane: Sequence[Dim], point: Sequence[Expr], *, zero_outside: bool) -> Expr:
    return sum_of_taps([2] * len(point), lambda *taps: _corner(x, plane, point, taps, zero_outside))


def _corner(x: Tensor, plane: Sequence[Dim], point: Sequence[Expr], taps: Sequence[Dim], zero_outside: bool) -> Expr:
    corner = [apply("floor", at) + tap for at, tap in zip(point, taps, strict=True)]
    weights = (triangle(at - whole) for at, whole in zip(point, corner, strict=True))
    return math.prod(weights, start=_pixel(x, plane, corner, zero_outside=zero_outside))


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    mode = one_of(mode, ("nearest", "linear", "bilinear", "cubic", "bicubic"), "mode").removeprefix("bi")
    is_zero = one_of(padding_mode, ("zeros", "border", "reflection"), "padding_mode") == "zeros"
    is_wide_integer = is_integer(x.dtype) and x.dtype.itemsize >= 4  # Float32 would drop its low bits.
    image = x.cast(DOUBLE) if is_wide_integer else real(x)
    rank = x.rank - 2
    require(grid.rank == x.rank, "its grid and its image differ in rank")
    same(grid.shape[-1], rank, "the coordinates of a point and the axes of the image")
    _require_pixels(x)

    def folded(at: Expr, extent: Dim) -> Expr:
        if padding_mode != "reflection":
            return at
        low, span = (0.0, lift(extent - 1, at.dtype)) if align_corners else (-0.5, lift(extent, at.dtype))
        return select(span > 0, low + span - abs(apply("rem", abs(at - low), 2 * span) - span), 0)

    def element(n: Dim, c: Dim, *at: Dim) -> Expr:
        point = []
        for axis, extent in enumerate(x.shape[2:]):
            unit = cast(grid[(n, *at, rank - 1 - axis)], image.dtype) + 1
            point.append(unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2)

        def cubic_term(*taps: Dim) -> Expr:
            corner = [apply("floor", p) + (tap - 1) for p, tap in zip(point, taps, strict=True)]
            value = _pixel(image, [n, c], list(map(folded, corner, x.shape[2:])), zero_outside=is_zero)
            return math.prod((cubic(p - whole, -0.75) for p, whole in zip(point, corner, strict=True)), start=value)

        if mode == "cubic":
            return algebra.sum_over([4] * rank, cubic_term)
        if not is_zero:
            point = [
                algebra.clip(folded(p, extent), 0, extent - 1) for p, extent in zip(point, x.shape[2:], strict=True)
            ]
        if mode == "nearest":
            return _pixel(x, [n, c], [apply("rint", p) for p in point], zero_outside=is_zero)
        return _linear(image, [n, c], point, zero_outside=is_zero)

    batch = same(x.shape[0], grid.shape[0], "the batch sizes of its image and its grid")
    return build([batch, x.shape[1], *grid.shape[1:-1]], element).cast(x.dtype)


@op("AffineGrid")
def affine_grid(theta: Tensor, shape: Tensor, *, align_corners: int = 0) -> Tensor:
    extents = [size(extent, 1 + axis) for axis, extent in enumerate(shape.dims()[2:])]
    rank, matrix = len(extents), real(theta)
    require(theta.rank == 3, f"its theta has rank {theta.rank}, not 3")
    for extent, wanted in zip(theta.shape[1:], (rank, rank + 1), strict=True):
        same(extent, wanted, "the shapes of theta and of an affine map")

    def unit(at: Dim, extent: Dim) -> Expr:
        if align_corners:
            return lift(2 * at, matrix.dtype) / dims.maximum(extent - 1, 1) - 1
        return lift(2 * at + 1, matrix.dtype) / extent - 1

    def element(n: Dim, *at: Dim) -> Expr:
        terms = (matrix[n, at[-1], rank - 1 - axis] * unit(at[axis], extents[axis]) for axis in range(rank))
        return sum(terms, start=matrix[n, at[-1], rank])

    return build([theta.shape[0], *extents, rank], element).cast(theta.dtype)


@op("DeformConv")
def deform_conv(
    x: Tensor,
    w: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    offset_group: int = 1,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry = slide(x.shape[2:], kernel_taps(w, kernel_shape), strides, dilations, pads)
    image, rank, (filters, depth) = real(grouped_input(x, w, group)), x.rank - 2, w.shape[:2]
    require(offset_group > 0 and depth * group % offset_group == 0, "its channels do not fill its offset groups")
    _require_pixels(x)
    for tensor, values in ((offsets, rank), (mask, 1)):
        wanted = [x.shape[0], offset_group * math.prod(geometry.taps) * values, *geometry.extents]
        require(not tensor or tensor.rank == x.rank, "its offsets or mask and its input differ in rank")
        for extent, needed in zip(tensor.shape if tensor else wanted, wanted, strict=True):
            same(extent, needed, "the sizes of its offsets or mask and of its windows")

    def element(n: Dim, m: Dim, *at: Dim) -> Expr:
        def product(c: Dim, *tap: Dim) -> Expr:
            channel = m // (filters // group) * depth + c
            slot = flatten([channel // (depth * group // offset_group), *tap], [offset_group, *geometry.taps])
            reach = enumerate(geometry.reach(at, tap))
            point = [cast(offsets[(n, slot * rank + axis, *at)], image.dtype) + start for axis, start in reach]
            value = _linear(image, [n, channel], point, zero_outside=True) * cast(w[(m, c, *tap)], image.dtype)
            return value * cast(mask[(n, slot, *at)], image.dtype) if mask else value

        return algebra.sum_over([depth, *geometry.taps], product)

    return add_bias(build([x.shape[0], filters, *geometry.extents], element).cast(x.dtype), bias)


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    """A bin that would need more than 4,096 samples along a side ends the run with `ONNX2C_BAD_VALUE`."""
    transform = coordinate_transformation_mode or ("half_pixel" if current().opset >= 16 else "output_half_pixel")
    is_centred = (
        one_of(transform, ("half_pixel", "output_half_pixel"), "coordinate_transformation_mode") == "half_pixel"
    )
    is_mean = one_of(mode, ("avg", "max"), "mode") == "avg"
    image, bins = real(x), (output_height, output_width)
    require_rank(rois, 2, "its input of boxes")
    count = same(rois.shape[0], batch_indices.size, "the numbers of its regions and their batch indices")
    require(x.rank == 4 and rois.shape[1:] == (4,), "it needs images and boxes of four numbers")
    _require_pixels(x)

    def element(roi: Dim, c: Dim, *at: Dim) -> Expr:
        plane = [algebra.checked_index(batch_indices.flat(roi), x.shape[0], negative=False), c]
        box = [cast(rois[roi, k], image.dtype) * spatial_scale - 0.5 * is_centred for k in (1, 0, 3, 2)]
        sides = [box[a + 2] - box[a] if is_centred else algebra.maximum(box[a + 2] - box[a], 1) for a in (0, 1)]
        steps = [side / n for side, n in zip(sides, bins, strict=True)]
        samples = [sampling_ratio if sampling_ratio > 0 else _adaptive_samples(step) for step in steps]

        def sample(*k: Dim) -> Expr:
            point = [
                box[a] + steps[a] * at[a] + (lift(k[a], image.dtype) + 0.5) * steps[a] / samples[a] for a in (0, 1)
            ]
            near = [algebra.clip(p, 0, extent - 1) for p, extent in zip(point, x.shape[2:], strict=True)]
            corners = (_corner(image, plane, near, (i, j), zero_outside=False) for i in (0, 1) for j in (0, 1))
            value = functools.reduce(lambda a, b: apply("add" if is_mean else "max", a, b), corners)
            for p, extent in zip(point, x.shape[2:], strict=True):
                value = select((p >= -1) & (p <= extent), value, 0)
            return value

        total, number = algebra.reduce_over("add" if is_mean else "max", samples, sample), dims.product(samples)
        return select(apply("lt", 0, number), total / number if is_mean else total, 0)

    return build([count, x.shape[1], *bins], element).cast(x.dtype)


def _adaptive_samples(step: Expr) -> Dim:
    count = algebra.maximum(cast(apply("ceil", step), INT32), 0)
    return algebra.trusted_index(algebra.guard(count <= _MOST_SAMPLES, count, Status.BAD_VALUE), 0, _MOST_SAMPLES)


@op("MaxRoiPool")
def max_roi_pool(x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Tensor:
    require(len(pooled_shape) == 2, "its pooled_shape is not a height and a width")
    require(x.rank == 4 and rois.shape[1:] == (5,), "it needs images and regions of five numbers")
    _require_pixels(x)

    def rounded(value: Expr) -> Expr:
        scaled = cast(value, FLOAT) * spatial_scale
        return select(scaled < 0, apply("ceil", scaled - 0.5), apply("floor", scaled + 0.5))

    def element(roi: Dim, c: Dim, *at: Dim) -> Expr:
        n = algebra.checked_index(rois[roi, 0], x.shape[0], negative=False)
        starts, counts = [], []
        for axis, extent in enumerate(x.shape[2:]):
            first, last = rounded(rois[roi, 2 - axis]), rounded(rois[roi, 4 - axis])
            step = algebra.maximum(last - first + 1, 1) / pooled_shape[axis]
            starts.append(clamped_index(first + apply("floor", step * at[axis]), extent + 1))
            end = clamped_index(first + apply("ceil", step * (at[axis] + 1)), extent + 1)
            counts.append(dims.maximum(end - starts[-1], 0))
        largest = algebra.reduce_over("max", counts, lambda i, j: x[n, c, starts[0] + i, starts[1] + j])
        return select(apply("lt", 0, dims.product(counts)), largest, 0)

    return build([rois.shape[0], x.shape[1], *pooled_shape], element)
