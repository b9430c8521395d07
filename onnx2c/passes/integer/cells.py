"""Run the gates and the state of a recurrent layer in fixed point, where its products are in integers already.

That is done only where all that leaves the loop is rounded to 8 bits, whose steps are far coarser than its errors.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dtypes import DOUBLE, FLOAT, INT8, INT32, limits
from onnx2c.ir.layers import Conv
from onnx2c.ir.nodes import Graph, Loop, Map, Node
from onnx2c.ir.parameter import MAY_OVERFLOW, Parameter
from onnx2c.ir.replaceable import parameter_of, parameter_view
from onnx2c.ir.scalar import Apply, Const, Expr, Load, Select, operands_of
from onnx2c.ir.uses import Uses, reads
from onnx2c.ir.views import Buffer, View, new_view
from onnx2c.passes.integer.fixed_point import Quantized, per_tensor
from onnx2c.passes.integer.gates import GatedForms
from onnx2c.passes.integer.solver import WeightedSum, solve
from onnx2c.passes.patterns.affine import channel_of, is_constant
from onnx2c.passes.patterns.elementwise import element_of, read_through

_LEAST_SCALE = 2**-12  # of a rounded state, so that the error of a gate stays within a step
_MOST_DRIFT = 2**-9  # of a state, were the truncations of all steps to add up
_TRUNCATION = 8  # in one step, in the units of a state
_TOO_FINE = "its state is quantised too finely for gates in integers. Calibrate the model on typical inputs"
_LARGE_START = "its first state lies beyond -1..1. Start it within that"


def make_integer_cells(graph: Graph) -> Graph:
    nodes = (new for node in graph.nodes for new in (isinstance(node, Loop) and _in_integers(node, graph)) or [node])
    return Graph(tuple(nodes), graph.results)


def _in_integers(loop: Loop, graph: Graph) -> list[Node]:
    """The new loop, after its first states and before the Maps that give its results as floats again."""
    body, count = loop.body, len(loop.carried)
    is_plain = count and not loop.sizes and not loop.proceed.buffers and all(v.dtype == FLOAT for v in loop.results)
    products = [node for node in body.nodes if isinstance(node, Conv) and node.result.dtype == INT32]
    if not is_plain or not products or any(node.bodies for node in body.nodes):
        return []
    maps = {node.result.buffer: node for node in body.nodes if isinstance(node, Map) and node.result.dtype == FLOAT}
    kept = {view.buffer for view in body.results}
    inlined = {buffer: node for buffer, node in maps.items() if buffer not in kept}
    values = {buffer: read_through(node.body, inlined) for buffer, node in maps.items() if buffer in kept}
    bits = _fraction_bits(loop, values) if len(values) == len(kept) else None
    outside = [target for view in loop.results for target in _roundings(view.buffer, graph, loop)]
    if bits is None or None in outside:
        return []
    states = {buffer: (Buffer(INT32, buffer.size, buffer.name), bits[buffer]) for buffer in bits}
    starts = [
        _first_state(view, bits[own.buffer], loop, graph) for view, own in zip(loop.initial, loop.carried, strict=True)
    ]
    if None in starts or not all(target and _is_coarse(target, loop) for target in outside):
        return []
    forms = GatedForms({layer.result.buffer: _sum_bound(layer) for layer in products}, states)
    nodes = [_converted(node, inlined, states, forms) for node in body.nodes if node not in inlined.values()]
    if None in nodes:
        return []
    floats = [node for node in inlined.values() if read_through(node.body, inlined).buffers.isdisjoint(states)]
    steps = dict(zip((node for node in body.nodes if node not in inlined.values()), nodes, strict=True))
    ordered = [new for node in body.nodes if (new := steps.get(node, node if node in floats else None))]

    def fixed(views: tuple[View, ...]) -> tuple[View, ...]:
        return tuple(View(states[view.buffer][0], view.shape) for view in views)

    for stack, step in zip(loop.stacked, body.results[count:], strict=True):
        states[stack.buffer] = Buffer(INT32, stack.buffer.size, stack.buffer.name), bits[step.buffer]
    first = [start for start in starts if start]
    integer = dataclasses.replace(
        loop,
        body=Graph(tuple(ordered), fixed(body.results)),
        initial=tuple(start.result for start in first),
        carried=fixed(loop.carried),
        stacked=fixed(loop.stacked),
    )
    return [*first, integer, *(_as_floats(view, *states[view.buffer], loop) for view in loop.results)]


def _converted(
    node: Node, inlined: Mapping[Buffer, Map], states: Mapping[Buffer, tuple[Buffer, int]], forms: GatedForms
) -> Node | None:
    """A node of the body in integers, or as it is if no state reaches it. None if it cannot do without floats."""
    if not isinstance(node, Map):
        sources = [read_through(Load(buffer, 0), inlined) for buffer in reads(node)]
        return node if all(source.buffers.isdisjoint(states) for source in sources) else None
    value = read_through(node.body, inlined)
    channel = channel_of(value) or 0
    if node.result.buffer in states:
        buffer, bits = states[node.result.buffer]
        form = forms.of(value, channel, node.origin)
        total = form and WeightedSum.of(form, Parameter.known(2.0**-bits), Parameter.known(0), channel, node.origin)
        state = total.as_shifts() if total else None
        return None if state is None else dataclasses.replace(node, result=View(buffer, node.result.shape), body=state)
    if value.buffers.isdisjoint(states):
        return node
    target = per_tensor(value, "quantize")
    if target is None or target.dtype != INT8 or not _is_coarse(target, node):
        return None
    form = forms.of(target.operand, channel, node.origin)
    level = solve(form, target, channel, node.origin) if form else None
    return None if level is None else dataclasses.replace(node, body=level)


def _fraction_bits(loop: Loop, values: Mapping[Buffer, Expr]) -> dict[Buffer, int] | None:
    """For each state and each result of a step, as many as leave a spare bit after the most trips.

    None if that is too few. The memory of an LSTM can grow by 1 in each step.
    """
    trips, pairs = dims.upper(loop.counter), list(zip(loop.carried, loop.body.results, strict=False))
    if not dims.is_within(loop.counter, 2**30):
        return None
    greatest = {state.buffer: 1.0 for state in loop.carried}
    for _ in range(trips):
        before = dict(greatest)
        for buffer, value in values.items():
            greatest[buffer] = max(_magnitude(value, greatest), 1.0)
        for state, result in pairs:
            greatest[state.buffer] = greatest[result.buffer] = max(greatest[state.buffer], greatest[result.buffer])
        if 2 * max(greatest.values()) * 2.0**-30 * _TRUNCATION * trips > _MOST_DRIFT:
            return None
        if greatest == before:
            break
    bits = {buffer: 30 - math.frexp(magnitude)[1] for buffer, magnitude in greatest.items()}
    return bits if trips and all(bits[state.buffer] == bits[result.buffer] for state, result in pairs) else None


def _magnitude(expr: Expr, greatest: Mapping[Buffer, float]) -> float:
    """A bound, given those of some tensors."""
    if isinstance(expr, Load):
        return greatest.get(expr.buffer, math.inf)
    if isinstance(expr, Const):
        return abs(float(expr.value)) if math.isfinite(expr.value) else math.inf
    if not isinstance(expr, Apply) or expr.operation not in ("add", "sub", "mul"):
        return 1.0 if operands_of(expr, "sigmoid") or operands_of(expr, "tanh") else math.inf
    left, right = expr.operands
    # A GRU's `a + sigmoid * (b - a)` lies between `a` and `b`.
    blend = operands_of(right, "mul") if expr.operation == "add" else ()
    if blend and operands_of(blend[0], "sigmoid") and (ends := operands_of(blend[1], "sub")) and ends[1] is left:
        return max(_magnitude(end, greatest) for end in ends)
    sides = [_magnitude(side, greatest) for side in (left, right)]
    return math.prod(sides) if expr.operation == "mul" and math.inf not in sides else sum(sides)


def _roundings(buffer: Buffer, graph: Graph, owner: Loop) -> Iterator[Quantized | None]:
    """How each reader outside `owner` rounds the tensor to 8 bits, after any moves. None for a use of another kind."""
    results = [*graph.results, *(view for node in graph.walk() for body in node.bodies for view in body.results)]
    if any(view.buffer is buffer for view in results):
        yield None
    for node in Graph(tuple(other for other in graph.nodes if other is not owner), ()).walk():
        if isinstance(node, Loop):  # the nodes of its body come by themselves
            yield from (None for view in node.initial if view.buffer is buffer)
        elif buffer in reads(node):
            target = per_tensor(node.body, "quantize") if isinstance(node, Map) else None
            if isinstance(node, Map) and _only_moves(node.body):
                yield from _roundings(node.result.buffer, graph, owner)
            else:
                yield target if target and target.dtype == INT8 and _only_moves(target.operand) else None


def _only_moves(expr: Expr) -> bool:
    if isinstance(expr, Select):
        return _only_moves(expr.then) and _only_moves(expr.otherwise) and not expr.condition.buffers
    return isinstance(expr, Load | Const)


def _is_coarse(target: Quantized, node: Node) -> bool:
    return target.scales.allows(target.scale >= _LEAST_SCALE, node.origin, _TOO_FINE)


def _first_state(view: View, bits: int, loop: Loop, graph: Graph) -> Map | None:
    """In fixed point, if it is a constant."""
    maps = {buffer: node for buffer, node in Uses(graph).producer.items() if isinstance(node, Map)}
    copy = Map.of(view.shape, lambda *at: element_of(view, at), loop.origin)
    value = read_through(copy.body, {view.buffer: maps[view.buffer]} if view.buffer in maps else {})
    axes = [at if at in value.variables else 0 for at in copy.position]
    is_fixed = all(isinstance(extent, int) for at, extent in zip(axes, view.shape, strict=True) if at != 0)
    if not is_constant(value) or not is_fixed or not value.variables <= set(axes):
        return None
    real = parameter_of(value, *axes)
    if not real.allows(np.all(abs(real.value) <= 1), loop.origin, _LARGE_START):
        return None
    whole = np.rint(np.ldexp(np.clip(np.nan_to_num(real.value.astype(DOUBLE)), -1, 1), bits)).astype(INT32)
    table = parameter_view(Parameter.derived(whole, real))
    return dataclasses.replace(copy, result=new_view(INT32, view.shape), body=element_of(table, axes))


def _sum_bound(layer: Conv) -> int:
    """A bias in a weights file holds only the source's zero point, so it is no greater than the products."""
    weights, bias = np.minimum(layer.parameter(layer.weights).magnitude, 255), layer.parameter(layer.bias)
    products = -limits(layer.source.dtype)[0] * weights.sum(axis=(1, 2, 3))
    bound = min(int(np.max(products + (bias.magnitude if bias.is_known else products))), limits(INT32)[1])
    return bound if layer.allows(layer.sum_bound() <= bound, MAY_OVERFLOW) else limits(INT32)[1]


def _as_floats(view: View, fixed: Buffer, bits: int, loop: Loop) -> Map:
    levels = algebra.const(2.0**-bits, FLOAT), algebra.zero(INT32)
    real = Map.of(
        view.shape, lambda *at: algebra.dequantize(element_of(View(fixed, view.shape), at), *levels), loop.origin
    )
    return dataclasses.replace(real, result=view)
