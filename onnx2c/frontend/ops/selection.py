"""Operators that choose elements by their values. Most have an output whose size depends on the data."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnx2c.frontend.ops.cumulative import accumulate
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.loops import repeat
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, constant, full, pick, produce, replaced, update
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, lift, select, trusted_index
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT32, INT64, is_float, is_narrow_float
from onnx2c.ir.nodes import Sort
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import flatten, new_view, unflatten


def sorted_positions(rows: Tensor, count: Dim, *, descending: bool = False) -> Tensor:
    """For each of [rows, n], the int32 positions of its first `count` elements in order. Equal ones keep theirs."""
    keys = rows.cast(FLOAT) if is_narrow_float(rows.dtype) else rows
    return produce(Sort(new_view(INT32, [rows.shape[0], count]), keys, descending, origin=current().origin))


def position_in(extent: Dim, value: Expr) -> Dim:
    """A position that an earlier step of the same operator stored."""
    return trusted_index(value, 0, dims.upper(extent) - 1)


def compact(extent: Dim, is_kept: Callable[[Dim], Expr], axis: int) -> tuple[Dim, Callable[[Dim], Dim]]:
    """How many positions are kept, which is the extent of an axis of the node's output, and where the k-th one is."""
    total = build([], lambda: algebra.sum_over([extent], lambda at: cast(is_kept(at), INT32)))
    count = sizes.size(total.item(), axis, most=extent)

    # The first element counts those after it. Each kept position is stored, and then counted.
    def step(found: Tensor, at: Dim, phase: Dim) -> tuple[Expr, Sequence[Dim], Expr]:
        is_counting, place = apply("eq", phase, 1), found[0] + 1
        target = position_in(count + 1, select(is_counting, 0, place))
        return is_kept(at) & (found[0] < count), [target], select(is_counting, place, at)

    found = update(full([count + 1], 0, INT32), [extent, 2], step)
    return count, lambda k: position_in(extent, found[k + 1])


@op("TopK")
def top_k_by_attribute(x: Tensor, *, k: int, axis: int = -1) -> tuple[Tensor, Tensor]:
    return top_k(x, constant(k, INT64), axis=axis)


@op("TopK", since=10)
def top_k(x: Tensor, k: Tensor, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Tensor, Tensor]:
    """The result is always sorted, which `sorted=0` allows."""
    axis = sizes.normal_axis(axis, x.rank)
    extent, others = x.shape[axis], x.shape[:axis] + x.shape[axis + 1 :]
    sizes.require(k.item() <= extent, f"it takes more elements than the {extent} on its axis")
    count = sizes.size(k.item(), axis, most=extent)
    rows = x.move_axis(axis, -1).reshape([dims.product(others), extent])
    order = sorted_positions(rows, count, descending=bool(largest))

    def position(*at: Dim) -> Expr:
        return order[flatten(at[:axis] + at[axis + 1 :], others), at[axis]]

    shape = replaced(x.shape, axis, count)
    values = build(shape, lambda *at: x[replaced(at, axis, position_in(extent, position(*at)))])
    return values, build(shape, lambda *at: cast(position(*at), INT64))


@op("NonZero")
def non_zero(x: Tensor) -> Tensor:
    count, source = compact(x.size, lambda at: ~x.flat(at).eq(algebra.zero(x.dtype)), axis=1)
    if not x.rank:
        return full([0, count], 0)
    return build([x.rank, count], lambda axis, k: pick(axis, [lift(at) for at in unflatten(source(k), x.shape)]))


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    data, along = (x.reshape([x.size]), 0) if axis is None else (x, sizes.normal_axis(axis, x.rank))
    count, source = compact(dims.minimum(data.shape[along], condition.size), condition.flat, along)
    return build(replaced(data.shape, along, count), lambda *at: data[replaced(at, along, source(at[along]))])


@op("Unique")
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    data, along = (x.reshape([x.size]), 0) if axis is None else (x, sizes.normal_axis(axis, x.rank))
    front = data.move_axis(along, 0)
    extent, width = front.shape[0], dims.product(front.shape[1:])
    rows = front.reshape([extent, width])
    order = _row_order(rows)

    def row(k: Dim) -> Dim:
        return position_in(extent, order[k])

    def starts_run(k: Dim) -> Expr:
        changes = algebra.sum_over([width], lambda j: cast(_differ(rows[row(k), j], rows[row(k - 1), j]), INT32))
        return select(apply("lt", 0, k), cast(changes > 0, INT32), 1)

    # Equal rows now stand in runs, each in the order of the input.
    is_start = build([extent], starts_run)
    count, start = compact(extent, lambda k: is_start[k] > 0, along)
    runs = build([count], lambda g: lift(g, INT32))  # in the order of the output
    if not sorted:
        runs = sorted_positions(build([1, count], lambda _, g: order[start(g)]), count).reshape([count])

    def run(g: Dim) -> Dim:
        return position_in(count, runs[g])

    def length(g: Dim) -> Expr:
        return select(apply("lt", run(g) + 1, count), start(run(g) + 1), extent) - start(run(g))

    places = update(runs, [count], lambda _, g: (True, [run(g)], lift(g, INT32)))
    runs_so_far = accumulate("add", is_start, lift(0))
    inverse = update(order, [extent], lambda _, k: (True, [row(k)], places[position_in(count, runs_so_far[k] - 1)]))
    return (
        build(replaced(data.shape, along, count), lambda *at: data[replaced(at, along, row(start(run(at[along]))))]),
        build([count], lambda g: lift(row(start(run(g))))),
        inverse.cast(INT64),
        build([count], length),
    )


def _differ(a: Expr, b: Expr) -> Expr:
    """All NaNs count as one value."""
    return ~a.eq(b) & (a.eq(a) | b.eq(b)) if is_float(a.dtype) else ~a.eq(b)


def _row_order(rows: Tensor) -> Tensor:
    """Sort rows as words in a dictionary: by each column in turn, from the last."""
    extent, width = rows.shape
    if width == 1:
        return sorted_positions(rows.reshape([1, extent]), extent).reshape([extent])

    def step(trip: Dim, order: Tensor) -> list[Tensor]:
        keys = build([1, extent], lambda _, k: rows[position_in(extent, order[k]), width - 1 - trip])
        moves = sorted_positions(keys, extent)
        return [build([extent], lambda k: order[position_in(extent, moves[0, k])])]

    return repeat(width, [build([extent], lambda k: lift(k, INT32))], step)[0]
