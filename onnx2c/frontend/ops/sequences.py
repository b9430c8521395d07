"""Sequences and optionals. They exist only while tracing, as lists and None, so their lengths are known."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import onnx

from onnx2c.frontend import sizes
from onnx2c.frontend.builder import current
from onnx2c.frontend.ops.slicing import concat, parts
from onnx2c.frontend.registry import op
from onnx2c.frontend.tensor import Tensor, build, constant, pick
from onnx2c.frontend.values import Value, as_tensor
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT64

if TYPE_CHECKING:
    from onnx2c.frontend.tracer import Subgraph

_LONGEST = 4096


def _position(position: Tensor, length: int, last: int) -> int:
    at = int(position.require_constant("its position").item())
    sizes.require(-length <= at <= last, f"the position {at} is outside a sequence of {length}")
    return at + length if at < 0 else at


@op("SequenceEmpty")
def empty_sequence(*, dtype: int = 1) -> list[Tensor]:
    return []


@op("SequenceConstruct")
def sequence_of(*inputs: Tensor) -> list[Tensor]:
    return list(inputs)


@op("SequenceLength")
def sequence_length(sequence: list[Tensor]) -> Tensor:
    return constant(len(sequence), INT64)


@op("SequenceAt")
def sequence_at(sequence: list[Tensor], position: Tensor) -> Tensor:
    """With a run-time position, all the tensors must have one shape."""
    if position.constant is not None:
        return sequence[_position(position, len(sequence), len(sequence) - 1)]
    sizes.require(bool(sequence), "its sequence is empty")
    agree = functools.partial(sizes.same_shape, what="the shapes in a sequence that is indexed at run time")
    shape = functools.reduce(agree, (x.shape for x in sequence))
    chosen = algebra.checked_index(position.item(), len(sequence))
    return build(shape, lambda *at: pick(chosen, [x[at] for x in sequence]))


@op("SequenceInsert")
def sequence_insert(sequence: list[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    """The position must be a constant."""
    at = len(sequence) if position is None else _position(position, len(sequence), len(sequence))
    return [*sequence[:at], x, *sequence[at:]]


@op("SequenceErase")
def sequence_erase(sequence: list[Tensor], position: Tensor | None = None) -> list[Tensor]:
    """The position must be a constant."""
    at = _position(constant(-1, INT64) if position is None else position, len(sequence), len(sequence) - 1)
    return [*sequence[:at], *sequence[at + 1 :]]


@op("SequenceMap")
def sequence_map(first: list[Tensor], *others: Tensor | list[Tensor], body: Subgraph) -> tuple[list[Tensor], ...]:
    sizes.require(all(len(x) == len(first) for x in others if isinstance(x, list)), "its sequences differ in length")
    rows = [body(x, *(y[k] if isinstance(y, list) else y for y in others)) for k, x in enumerate(first)]
    return tuple([as_tensor(row[k], "each output of its body") for row in rows] for k in range(len(current().outputs)))


@op("SplitToSequence")
def split_to_sequence(x: Tensor, split: Tensor | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    """The number of parts must be known at compile time."""
    axis = sizes.normal_axis(axis, x.rank)
    extent = x.shape[axis]
    if split is not None and split.rank:
        return parts(x, axis, [sizes.size(length, axis, most=extent) for length in split.items()])
    chunk = 1 if split is None else int(split.require_constant("the size of its parts").item())
    sizes.require(chunk > 0, f"the size of its parts is {chunk}")
    count = sizes.static(dims.ceil_divide(extent, chunk), "the number of its parts")
    sizes.require(count <= _LONGEST, f"it makes a sequence of {count} tensors, and {_LONGEST} is the most")
    lengths: list[Dim] = [dims.minimum(extent - k * chunk, chunk) for k in range(count)]
    pieces = parts(x, axis, lengths)
    if split is None and not keepdims:
        return [piece.reshape(x.shape[:axis] + x.shape[axis + 1 :]) for piece in pieces]
    return pieces


@op("ConcatFromSequence")
def concat_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    sizes.require(bool(sequence), "its sequence is empty")
    if new_axis:
        axis = sizes.normal_axis(axis, sequence[0].rank + 1)
        sequence = [x.reshape([*x.shape[:axis], 1, *x.shape[axis:]]) for x in sequence]
    return concat(*sequence, axis=axis)


@op("Optional")
def optional(value: Value = None, *, type: onnx.TypeProto | None = None) -> Value:
    return value


@op("OptionalHasElement")
def has_element(value: Value = None) -> Tensor:
    return constant(value is not None)


@op("OptionalGetElement")
def get_element(value: Value) -> Value:
    sizes.require(value is not None, "its optional is empty")
    return value
