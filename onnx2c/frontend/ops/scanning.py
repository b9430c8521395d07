"""Scan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.loops import repeat
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, elementwise
from onnx2c.frontend.trace.values import as_tensor
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.scalar import Expr

if TYPE_CHECKING:
    from onnx2c.frontend.trace.tracer import Subgraph


@op("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    state, scanned = _divided(inputs, num_scan_inputs)
    _check_counts(len(scanned), scan_input_axes, scan_input_directions)
    axes = [sizes.normal_axis(a, x.rank) for x, a in zip(scanned, scan_input_axes or [0] * len(scanned), strict=True)]
    trips = _common([x.shape[axis] for x, axis in zip(scanned, axes, strict=True)])

    def step(trip: Dim, *carried: Tensor) -> list[Tensor]:
        places = [trips - 1 - trip if back else trip for back in scan_input_directions or [0] * len(scanned)]
        return _call(body, *carried, *(_row(*row) for row in zip(scanned, axes, places, strict=True)))

    results = repeat(trips, state, step, [k for k, back in enumerate(scan_output_directions) if back])
    stacks = results[len(state) :]
    _check_counts(len(stacks), scan_output_axes, scan_output_directions)
    targets = zip(stacks, scan_output_axes or [0] * len(stacks), strict=True)
    return *results[: len(state)], *(x.move_axis(0, sizes.normal_axis(axis, x.rank)) for x, axis in targets)


@op("Scan")
def scan_batches(
    lengths: Tensor | None, *inputs: Tensor, body: Subgraph, num_scan_inputs: int, directions: Sequence[int] = ()
) -> tuple[Tensor, ...]:
    state, scanned = _divided(inputs, num_scan_inputs)
    _check_counts(len(scanned), directions)
    is_batched = all(x.rank > 0 for x in state) and all(x.rank > 1 for x in scanned)
    sizes.require(is_batched and (not lengths or lengths.rank == 1), "its inputs must have a batch as their first axis")
    batch = _common([x.shape[0] for x in (*inputs, *([] if lengths is None else [lengths]))])
    trips = _common([x.shape[1] for x in scanned])

    def one_item(item: Dim) -> list[Tensor]:
        length = trips
        if lengths is not None:
            checked = algebra.checked_index(lengths[item], trips + 1, negative=False)
            length = sizes.measured(algebra.lift(checked), 0, trips)

        def step(trip: Dim, *carried: Tensor) -> list[Tensor]:
            places = [dims.maximum(length - 1 - trip, 0) if b else trip for b in directions or [0] * len(scanned)]
            results = _call(
                body, *carried, *(_row(_row(x, 0, item), 0, at) for x, at in zip(scanned, places, strict=True))
            )
            if lengths is None:
                return results
            past_the_end: list[Tensor | Expr] = [*carried, *(algebra.zero(x.dtype) for x in results[len(carried) :])]
            is_inside = algebra.apply("lt", trip, length)
            return [elementwise(algebra.select, is_inside, *pair) for pair in zip(results, past_the_end, strict=True)]

        return repeat(trips, [_row(x, 0, item) for x in state], step)

    return tuple(repeat(batch, [], one_item))


def _divided(inputs: Sequence[Tensor], scanned: int) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    sizes.require(0 < scanned <= len(inputs), f"it scans {scanned} of {len(inputs)} inputs")
    return inputs[:-scanned], inputs[-scanned:]


def _common(extents: Sequence[Dim]) -> Dim:
    return functools.reduce(lambda a, b: sizes.same(a, b, "the lengths of its inputs"), extents)


def _row(x: Tensor, axis: int, place: Dim) -> Tensor:
    return build([*x.shape[:axis], *x.shape[axis + 1 :]], lambda *at: x[(*at[:axis], place, *at[axis:])])


def _call(body: Subgraph, *inputs: Tensor) -> list[Tensor]:
    sizes.require(len(body.graph.output) == len(current().outputs), "its body has another number of outputs")
    return [as_tensor(value, "each output of its body") for value in body(*inputs)]


def _check_counts(count: int, *attributes: Sequence[int]) -> None:
    sizes.require(all(len(values) in (0, count) for values in attributes), "it needs an axis or a direction each")
