"""Cutting tensors apart and joining them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from onnx2c.frontend.ops.common.axes import checked_axes, per_axis
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, constant, replaced
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, clip, lift, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT64
from onnx2c.ir.scalar import Expr

# Exporters write a number at least this large for the end of an axis. An endless one would otherwise be cut there.
_FAR = 10**9


def part(x: Tensor, axis: int, start: Dim, count: Dim) -> Tensor:
    """`count` positions along an axis. The caller vouches that they exist."""
    if start == 0 and dims.equal(count, x.shape[axis]):
        return x
    return build(replaced(x.shape, axis, count), lambda *at: x[replaced(at, axis, at[axis] + start)])


@op("Slice")
def slice_by_attributes(x: Tensor, *, starts: list[int], ends: list[int], axes: list[int] | None = None) -> Tensor:
    return slice_of(x, constant(starts, INT64), constant(ends, INT64), None if axes is None else constant(axes, INT64))


@op("Slice", since=10)
def slice_of(
    x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None, steps: Tensor | None = None
) -> Tensor:
    count = sizes.static(starts.size, "the number of its starts")
    chosen = checked_axes(constant(range(count), INT64) if axes is None else axes, x.rank)

    def spread(values: Tensor | None, defaults: Sequence[Dim]) -> list[Expr]:
        given = [lift(1)] * count if values is None else [cast(value, INT64) for value in values.items()]
        return per_axis(chosen, given, [lift(default) for default in defaults])

    operands = zip(
        x.shape, spread(starts, [0] * x.rank), spread(ends, x.shape), spread(steps, [1] * x.rank), strict=True
    )
    runs = [_run(axis, *values) for axis, values in enumerate(operands)]
    if all(run == (0, 1, extent) for run, extent in zip(runs, x.shape, strict=True)):
        return x
    shape = [extent for _, _, extent in runs]
    return build(shape, lambda *at: x[[first + k * step for k, (first, step, _) in zip(at, runs, strict=True)]])


def _run(axis: int, extent: Dim, start: Expr, end: Expr, step: Expr) -> tuple[Dim, Dim, Dim]:
    """The first position, the step and the number of positions of a slice along one axis."""
    sizes.require(~step.eq(0), "a step is zero")
    is_endless = dims.is_endless(extent)
    reach = _FAR if is_endless else dims.upper(extent) + 1  # operands beyond this all act alike

    def position(given: Expr) -> Expr:
        if is_endless and isinstance(fixed := algebra.as_dim(given), int) and abs(fixed) >= _FAR:
            return lift(extent if fixed > 0 else -1)
        given = clip(given, -reach, reach) if not isinstance(algebra.as_dim(given), dims.Formula) else given
        return given + clip(-given, 0, 1) * extent

    step, is_backwards = clip(step, -reach, reach), step < 0
    start, end = position(start), position(end)
    first = select(is_backwards, clip(start, 0, extent - 1), clip(start, 0, extent))
    span = select(is_backwards, first - clip(end, -1, extent - 1), clip(end, 0, extent) - first)
    count = (algebra.maximum(span, 0) + abs(step) - 1) / abs(step)
    stride = sizes.operand(step)
    most = dims.ceil_divide(extent, abs(stride)) if isinstance(stride, int) else extent
    return sizes.operand(first), stride, sizes.size(count, axis, most=most)


@op("Concat")
def concat(*inputs: Tensor, axis: int) -> Tensor:
    axis = sizes.normal_axis(axis, inputs[0].rank)
    shape: Sequence[Dim] = replaced(inputs[0].shape, axis, 0)
    for x in inputs[1:]:
        sizes.require(x.dtype == inputs[0].dtype, "its inputs have different types")
        sizes.require(x.rank == len(shape), "its inputs have different ranks")
        shape = sizes.same_shape(shape, replaced(x.shape, axis, 0), "the sizes of its inputs on the other axes")
    pieces = [x for x in inputs if dims.upper(x.shape[axis]) > 0] or inputs[:1]
    starts: list[Dim] = [0, *itertools.accumulate(x.shape[axis] for x in pieces)]

    def element(at: Sequence[Dim], low: int, high: int) -> Expr:
        if high - low == 1:
            return pieces[low][replaced(at, axis, at[axis] - starts[low])]
        middle = (low + high) // 2
        return select(apply("lt", at[axis], starts[middle]), element(at, low, middle), element(at, middle, high))

    if len(pieces) == 1:
        return pieces[0]
    return build(replaced(shape, axis, starts[-1]), lambda *at: element(at, 0, len(pieces)))


@op("Split")
def split_by_attribute(x: Tensor, *, axis: int = 0, split: list[int] | None = None) -> tuple[Tensor, ...]:
    return split_into(x, constant(split, INT64) if split else None, axis=axis)


@op("Split", since=13)
def split_into(
    x: Tensor, split: Tensor | None = None, *, axis: int = 0, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    axis, count = sizes.normal_axis(axis, x.rank), len(current().outputs)
    extent = x.shape[axis]
    sizes.require(num_outputs in (None, count), f"its num_outputs is {num_outputs}, but it has {count} outputs")
    if split is not None and split.size != 0:
        lengths = [sizes.size(length, axis, output=k, most=extent) for k, length in enumerate(split.items())]
        sizes.require(len(lengths) == count, f"it has {len(lengths)} sizes for {count} outputs")
    elif num_outputs is None:
        lengths = [extent // count] * count
    else:
        chunk = dims.ceil_divide(extent, count)
        lengths = [dims.clamp(extent - k * chunk, 0, chunk) for k in range(count - 1)]
        lengths.append(extent - dims.total(lengths))
    return tuple(parts(x, axis, lengths))


def parts(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    sizes.same(dims.total(lengths), x.shape[axis], "the sum of its parts and the size of its input")
    starts: list[Dim] = [0, *itertools.accumulate(lengths)]
    return [part(x, axis, start, length) for start, length in zip(starts, lengths, strict=False)]
