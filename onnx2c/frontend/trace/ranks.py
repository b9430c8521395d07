"""Tensors whose rank depends on the run, as after a Squeeze with no axes or an If whose branches differ in rank.

Their elements, and the order of those, are right in every run. So they pass through operators that need no more, and a
Reshape makes them ordinary again. Any other reader gets the usual shape, and a run with another shape fails.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from onnx2c.errors import CompileError
from onnx2c.frontend.load.onnx_graph import domain_name
from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.tensor import Tensor
from onnx2c.frontend.trace.values import Value
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Shape
from onnx2c.ir.scalar import Expr

_ELEMENTWISE = {
    *("Identity", "Cast", "QuantizeLinear", "DequantizeLinear", "Where", "Clip", "Min", "Max"),
    *("Add", "Sub", "Mul", "Div", "Mod", "Pow", "Neg", "Abs", "Sign", "Floor", "Ceil", "Round", "Reciprocal"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "And", "Or", "Xor", "Not"),
    *("Exp", "Log", "Sqrt", "Erf", "Sin", "Cos", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus"),
    *("Relu", "LeakyRelu", "Elu", "Gelu"),
}
_RESHAPING = {"Squeeze", "Unsqueeze"}


@dataclass(frozen=True)
class Doubt:
    is_usual: Expr  # whether the run has the usual shape
    cause: str  # what happens in the other runs, for the user


@dataclass(frozen=True)
class Unranked(Tensor):
    """`shape` holds the right number of elements in every run."""

    usual: Shape | None  # None if only data chooses, so that no run is the usual one
    doubt: Doubt

    @property
    def elements(self) -> Tensor:
        return self.reshape(self.shape)


def settled(value: Value) -> Value:
    """For a reader that needs the rank."""
    if not isinstance(value, Unranked):
        return value
    if value.usual is None:
        raise CompileError(
            f"a rank is needed that data chooses, since {value.doubt.cause}. Make the branches agree, or add a Reshape."
        )
    status = sizes.status_of(value.doubt.is_usual).name
    current().warnings.append(
        f"a run fails with ONNX2C_{status} when {value.doubt.cause}, since what follows needs one rank. "
        "Give each Squeeze its axes or add a Reshape, or rule that size out with --dim."
    )
    sizes.require(value.doubt.is_usual, "the rank of its input is not the usual one")
    return value.reshape(value.usual)


def admit(node: onnx.NodeProto, inputs: list[Value]) -> tuple[list[Value], Callable[[Value], Value]]:
    """The inputs as a node can take them, and what to do to its result."""
    operator = "" if domain_name(node.domain) else node.op_type
    first = next((x for x in inputs if isinstance(x, Unranked)), None)
    plain: list[Value] = [x.elements if isinstance(x, Unranked) else x for x in inputs]
    if first is None or (first is inputs[0] and _forgets_shape(operator, node, inputs[1:])):
        return [*plain[:1], *map(settled, inputs[1:])], lambda y: y
    if operator in _ELEMENTWISE and all(_is_like(x, first) for x in inputs):
        return plain, lambda y: _like(first, y)
    keeps_order = (operator in _RESHAPING and first is inputs[0]) or (operator == "Gather" and first is inputs[-1])
    if keeps_order and first.usual == first.shape and sum(isinstance(x, Unranked) for x in inputs) == 1:
        return plain, lambda y: _like(first, y)
    return list(map(settled, inputs)), lambda y: y


def _like(source: Unranked, y: Value) -> Value:
    assert isinstance(y, Tensor)
    if isinstance(y, Unranked):  # from a Squeeze that has doubts of its own
        source = dataclasses.replace(source, doubt=Doubt(source.doubt.is_usual & y.doubt.is_usual, source.doubt.cause))
    return Unranked(y.buffer, y.shape, y.shape if source.usual == source.shape else source.usual, source.doubt)


def _forgets_shape(operator: str, node: onnx.NodeProto, others: Sequence[Value]) -> bool:
    if operator == "Reshape" and others and isinstance(shape := others[0], Tensor):  # a 0 would copy an extent
        return all(algebra.as_dim(extent) not in (None, 0) for extent in shape.items())
    attributes = {attribute.name: attribute.i for attribute in node.attribute if not attribute.ref_attr_name}
    if len(attributes) < len(node.attribute):
        return False
    if operator.startswith("Reduce"):  # of all axes, to a scalar
        return attributes == {"keepdims": 0} and not any(others)
    return operator == "Size" or (operator == "Flatten" and attributes == {"axis": 0})


def _is_like(x: Value, first: Unranked) -> bool:
    """Whether combining the two leaves the elements of `first` where they are."""
    if isinstance(x, Unranked):
        return x.doubt is first.doubt and x.shape == first.shape
    return not isinstance(x, Tensor) or (dims.equal(x.size, 1) and x.rank <= min(len(first.usual or ()), first.rank))
