"""If."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx2c.errors import CompileError
from onnx2c.frontend import sizes
from onnx2c.frontend.builder import current
from onnx2c.frontend.registry import op
from onnx2c.frontend.tensor import Tensor, tensor_of
from onnx2c.frontend.values import Value, tensors_in
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.nodes import Graph, If, Measure, Node
from onnx2c.ir.rewrite import substitute
from onnx2c.ir.scalar import Const, Expr
from onnx2c.ir.views import new_view

if TYPE_CHECKING:
    from onnx2c.frontend.tracer import Subgraph


@op("If")
def branch(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    """If the branches differ in rank, the one for the largest sizes is kept, and a run that needs the other fails."""
    builder, holds = current(), condition.item()
    if isinstance(holds, Const):
        return tuple((then_branch if holds.value else else_branch)())
    known_sizes = dict(builder.dimensions.groups)
    with builder.subgraph() as then_nodes:
        then_values = then_branch()
    with builder.subgraph() as else_nodes:
        else_values = else_branch()
    sizes.require(len(then_values) == len(else_values), "its branches have different numbers of outputs")
    pairs = [
        (a, b) if port.is_needed else (None, None)
        for a, b, port in zip(then_values, else_values, builder.outputs, strict=False)
    ]
    if any(_form(a) != _form(b) for a, b in pairs):
        builder.dimensions.groups = known_sizes
        is_taken = _at_largest_sizes(holds)
        sizes.require(holds if is_taken else ~holds, "its branches differ in rank")
        return tuple((then_branch if is_taken else else_branch)())
    merged = [
        [_merged(sides, (then_nodes, else_nodes), k) for sides in zip(tensors_in(a), tensors_in(b), strict=True)]
        for k, (a, b) in enumerate(pairs)
    ]
    then, otherwise = (
        Graph(tuple(nodes), tuple(x for pair in pairs for x in tensors_in(pair[side])))
        for side, nodes in enumerate([then_nodes, else_nodes])
    )
    builder.append(If(tuple(x for group in merged for x in group), holds, then, otherwise, origin=builder.origin))
    return tuple(
        group if isinstance(a, list) else next(iter(group), None) for group, (a, _) in zip(merged, pairs, strict=True)
    )


def _form(value: Value) -> object:
    """What must be known at compile time."""
    return isinstance(value, list), [x.rank for x in tensors_in(value)]


def _at_largest_sizes(condition: Expr) -> bool:
    outcome = substitute(condition, {symbol: symbol.bounds[1] for symbol in condition.variables})
    if not isinstance(outcome, Const):
        raise CompileError(
            "its branches give tensors of different ranks, or sequences of different lengths, and data chooses "
            "between them. Make the branches agree, or make the condition a constant."
        )
    return bool(outcome.value)


def _merged(sides: Sequence[Tensor], branches: Sequence[list[Node]], output: int) -> Tensor:
    """The tensor that takes the result of either branch. Each branch measures the extents in which they differ."""
    sizes.require(sides[0].dtype == sides[1].dtype, "its branches give different types")
    shape: list[Dim] = []
    for axis, extents in enumerate(zip(sides[0].shape, sides[1].shape, strict=True)):
        if extents[0] == extents[1]:
            shape.append(extents[0])
            continue
        least, most = max(min(map(dims.lower, extents)), 0), max(map(dims.upper, extents))
        symbol = sizes.new_size(axis, output=output, most=most, least=least)
        for nodes, extent in zip(branches, extents, strict=True):
            nodes.append(Measure(symbol, algebra.lift(extent), origin=current().origin))
        shape.append(symbol)
    return tensor_of(new_view(sides[0].dtype, shape))
