"""Sizes while tracing: proving or checking that they agree, and taking them from data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from onnx2c.errors import CompileError, MisfitError
from onnx2c.frontend.trace.builder import Output, current
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, lift
from onnx2c.ir.dims import Dim, Index, Shape, Symbol
from onnx2c.ir.dtypes import INT64
from onnx2c.ir.evaluate import Evaluator, RunError
from onnx2c.ir.infinite import refuse_infinite
from onnx2c.ir.nodes import Check, Measure
from onnx2c.ir.ranges import value_range
from onnx2c.ir.rewrite import substitute
from onnx2c.ir.scalar import Const, Expr, Status
from onnx2c.ir.views import View
from onnx2c.options import LARGEST_SIZE

_MOST_CASES = 1 << 16


def require(condition: Expr | bool, problem: str, status: Status | None = None) -> None:
    """Refuse the model if the condition is false now, and check it at run time if it is not known yet."""
    if isinstance(condition, Expr) and not isinstance(condition, Const):
        current().append(Check(condition, status or status_of(condition), origin=current().origin))
    elif not (condition.value if isinstance(condition, Const) else condition):
        raise MisfitError(f"{problem}. Check the model, and the sizes given with --dim.")


def require_rank(x: View, least: int, what: str = "its input") -> None:
    require(x.rank >= least, f"{what} has rank {x.rank}, and needs at least {least}")


def status_of(condition: Expr) -> Status:
    """What a run returns if it fails the condition."""
    is_callers = not condition.buffers and all(_is_input(variable) for variable in condition.variables)
    return Status.BAD_DIM if is_callers else Status.BAD_VALUE


def same(left: Dim, right: Dim, what: str = "two sizes") -> Dim:
    """Two extents that must be equal, as one."""
    if not dims.equal(left, right):
        require(apply("eq", left, right), f"{what} must be equal, but are {left} and {right}")
        if isinstance(left, Symbol) and isinstance(right, Symbol) and left.is_input and right.is_input:  # noqa: SIM102
            if not current().is_conditional:
                current().dimensions.learn_equal(left, right)
    # Prefer a constant, then what the caller gives: they say more.
    return min(left, right, key=lambda dim: (not isinstance(dim, int), not _is_callers(dim)))


def same_shape(left: Sequence[Dim], right: Sequence[Dim], what: str) -> Shape:
    require(len(left) == len(right), f"{what} must be equal, but are {list(left)} and {list(right)}")
    return tuple(same(a, b, what) for a, b in zip(left, right, strict=True))


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    rank = max(map(len, shapes))
    result: list[Dim] = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            result[axis] = _broadcast(result[axis], extent)
    return tuple(result)


def broadcast_position(position: Sequence[Dim], shape: Sequence[Dim]) -> list[Dim]:
    """Where an operand of `shape` is read for a position of the result."""
    read: list[Dim] = []
    for at, extent in zip(position[len(position) - len(shape) :], shape, strict=True):
        is_whole = isinstance(at, Index) and (dims.equal(at.extent, extent) or _must_match(at.extent, extent))
        may_repeat = not is_whole and dims.lower(extent) <= 1
        read.append(0 if extent == 1 else dims.minimum(at, dims.maximum(extent - 1, 0)) if may_repeat else at)
    return read


def operand(value: Expr) -> Dim:
    """An integer that an operator takes from a tensor, such as the start of a Slice. It saturates at 2**30."""
    value = algebra.cast(value, INT64)
    if (known := algebra.as_dim(value)) is not None:
        return known
    if value in current().data_sizes:
        return current().data_sizes[value]
    if any(map(dims.is_endless, value.variables)):
        refuse_infinite()
    value = algebra.clip(value, -LARGEST_SIZE, LARGEST_SIZE)
    exact = _exact_range(value)
    symbol = Symbol("operand", *(exact or value_range(value)))
    if exact and exact[0] == exact[1]:
        return exact[0]
    if not exact:
        current().operands.add(symbol)
    current().append(Measure(symbol, value, origin=current().origin))
    return symbol


def measured(value: Expr, low: int, high: Dim) -> Dim:
    """An integer that is certain to lie in `low..high`, as a dim that can be an extent but has no name to users."""
    if (known := algebra.as_dim(value)) is not None:
        return known
    symbol = Symbol("count", low, max(low, dims.upper(high)))
    current().append(Measure(symbol, algebra.cast(value, INT64), origin=current().origin))
    return symbol


def is_from_data(dim: Dim) -> bool:
    """Whether it depends on an `operand`, and so must go through `size` before it can be an extent."""
    return not current().operands.isdisjoint(dims.variables(dim))


def size(
    value: Expr | Dim, axis: int, *, output: int = 0, most: Dim | None = None, otherwise: Dim | None = None
) -> Dim:
    """The extent of an axis of one of the node's outputs. If it depends on data, it is a new symbol with a bound.

    One value gives one symbol, however many operators take it for an extent.
    `most` is the operator's own bound, which it must check. `otherwise` is a looser one, used only if the file
    declares no extent.
    """
    dim = operand(value) if isinstance(value, Expr) else value
    source = algebra.cast(value, INT64) if isinstance(value, Expr) else None
    if isinstance(dim, Symbol) and source in current().data_sizes:
        current().dimensions.learn_alias(dim, f"{_port(output).name}_{axis}", declared_extent(axis, output))
        return dim if most is None else dims.capped(dim, dims.upper(most))
    if not is_from_data(dim):
        require(apply("le", 0, dim), f"axis {axis} of its output would have the negative size {dim}")
        return dim
    symbol = new_size(axis, output=output, most=most, otherwise=otherwise, least=max(dims.lower(dim), 0))
    current().append(Measure(symbol, lift(dim), origin=current().origin))
    if source is not None:
        current().data_sizes[source] = symbol
    return symbol


def new_size(
    axis: int, *, output: int = 0, most: Dim | None = None, otherwise: Dim | None = None, least: int = 0
) -> Symbol:
    """The symbol for such an extent, for a caller that gives it its value."""
    own, loose = (None if bound is None else max(dims.upper(bound), 0) for bound in (most, otherwise))
    name = f"{_port(output).name}_{axis}"
    return current().dimensions.of_data(name, least, own, declared_extent(axis, output), loose)


def declared_extent(axis: int, output: int = 0) -> int | None:
    """The number that the file claims for an axis of one of the node's outputs."""
    shape = _port(output).declared
    extent = shape[axis] if shape and axis < len(shape) else None
    return extent if isinstance(extent, int) else None


def static(dim: Dim, what: str) -> int:
    if dims.lower(dim) != dims.upper(dim):
        raise CompileError(f"{what} must be fixed at compile time, but is {dim}. Pin it with --dim, or in the export.")
    return dims.upper(dim)


def normal_axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} is outside a tensor of rank {rank}")
    return axis % rank


def normal_axes(axes: Sequence[int], rank: int) -> list[int]:
    normal = [normal_axis(axis, rank) for axis in axes]
    require(len(set(normal)) == len(normal), f"its axes {list(axes)} name one axis twice")
    return normal


def _port(output: int) -> Output:
    return current().outputs[min(output, len(current().outputs) - 1)]


def _is_input(variable: dims.Variable) -> bool:
    return isinstance(variable, Symbol) and variable.is_input


def _is_callers(dim: Dim) -> bool:
    return all(map(_is_input, dims.variables(dim)))


def _must_match(left: Dim, right: Dim) -> bool:
    """Two variable sizes from the caller are taken to be equal, and checked, rather than broadcast at run time."""
    return all(not isinstance(dim, int) and _is_callers(dim) and dims.upper(dim) > 1 for dim in (left, right))


def _broadcast(left: Dim, right: Dim) -> Dim:
    if dims.equal(left, 1) or dims.equal(right, 1):
        return right if dims.equal(left, 1) else left
    may_be_one = [dims.lower(dim) <= 1 <= dims.upper(dim) for dim in (left, right)]
    if dims.equal(left, right) or _must_match(left, right) or not any(may_be_one):
        return same(left, right, "sizes that are broadcast together")
    is_one = [apply("eq", dim, 1) for dim in (left, right)]
    require(apply("eq", left, right) | is_one[0] | is_one[1], f"the sizes {left} and {right} cannot be broadcast")
    if not all(may_be_one):
        return right if may_be_one[0] else left
    # The larger one, unless either is 0.
    return dims.maximum(left, right) * dims.minimum(dims.minimum(left, right), 1)


def _exact_range(value: Expr) -> tuple[int, int] | None:
    """Bounds of a function of a few small sizes, such as a length that the model scales in float."""
    symbols = list(value.variables)
    if value.buffers or math.prod(s.bounds[1] - s.bounds[0] + 1 for s in symbols) > _MOST_CASES:
        return None
    indices = [Index(symbol.bounds[1] - symbol.bounds[0] + 1) for symbol in symbols]
    everywhere = substitute(value, {s: index + s.bounds[0] for s, index in zip(symbols, indices, strict=True)})
    try:
        values = Evaluator().tabulate(indices, everywhere)
    except RunError:
        return None
    return int(np.min(values)), int(np.max(values))
