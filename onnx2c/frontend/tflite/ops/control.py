"""Branches, loops and resource variables. A variable that a subgraph assigns leaves it as one more result."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.frontend.tflite.emit import Held, OnnxSubgraph, OnnxValue, cast, node, nodes, reshape, writer
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, operand_of, require
from onnx2c.frontend.tflite.ops.lists import zero_items
from onnx2c.frontend.tflite.registry import op
from onnx2c.frontend.tflite.walker import Argument, Place, ReservedList, Resource, Walker
from onnx2c.ir.dtypes import BOOL, INT64


@op("VAR_HANDLE")
def var_handle(*, container: str = "", shared_name: str = "") -> Resource:
    return Resource(container, shared_name)


@op("READ_VARIABLE")
def read_variable(handle: Resource, *, walker: Walker, result: TfliteTensor) -> Held:
    return walker.read(handle, result)


@op("ASSIGN_VARIABLE")
def assign_variable(handle: Resource, x: TfliteOperand, *, walker: Walker) -> list[Held]:
    """A variable keeps one shape."""
    walker.assign(handle, x.tensor, x.stored)
    return []


@op("CALL_ONCE")
def call_once(*, init_subgraph_index: int, walker: Walker) -> list[Held]:
    """What it assigns is computed at compile time, and `NAME_reset` restores it."""
    require(not walker.assigned, "it follows an assignment")
    walker.initial |= _call_aside(walker, init_subgraph_index, [])[1]
    return []


@op("IF")
def branch(
    condition: TfliteOperand,
    *operands: TfliteOperand | Resource | ReservedList,
    then_subgraph_index: int,
    else_subgraph_index: int,
    walker: Walker,
) -> list[OnnxValue]:
    bodies, sides = (OnnxSubgraph(), OnnxSubgraph()), []
    for body, index in zip(bodies, (then_subgraph_index, else_subgraph_index), strict=True):
        with body.open():
            sides.append(_call_aside(walker, index, _arguments(operands)))
    places = list(sides[0][1] | sides[1][1])
    results = [[*_tensors(own), *(assigned.get(p, _held(walker, p)) for p in places)] for own, assigned in sides]
    then, otherwise = (body.giving(given) for body, given in zip(bodies, results, strict=True))
    dtypes = [x.dtype for x in results[0]]
    outputs = nodes("If", [_truth(condition.stored)], dtypes, then_branch=then, else_branch=otherwise)
    return _keep_variables(walker, places, outputs)


@op("WHILE")
def loop(
    *operands: TfliteOperand | Resource | ReservedList,
    cond_subgraph_index: int,
    body_subgraph_index: int,
    walker: Walker,
) -> list[Argument]:
    graph, arguments = walker.subgraph(body_subgraph_index), _arguments(operands)
    require(len(graph.inputs) == len(graph.outputs) == len(arguments), "its body has other inputs or outputs than it")
    # Weights and handles pass through every trip, and must stay known at compile time.
    changing = [k for k, (a, b) in enumerate(zip(graph.inputs, graph.outputs, strict=True)) if a is not b]
    changing = [k for k in changing if not isinstance(arguments[k], Resource)]

    def among_arguments(values: Sequence[Argument]) -> list[Argument]:
        changed = dict(zip(changing, values, strict=True))
        return [changed.get(k, argument) for k, argument in enumerate(arguments)]

    def goes_on(values: Sequence[Argument]) -> OnnxValue:
        results = _tensors(walker.call(cond_subgraph_index, values))
        require(len(results) == 1, "its condition is not one tensor")
        return _truth(results[0])

    arguments = among_arguments(_with_lists_filled(walker, body_subgraph_index, arguments, changing))
    starts = goes_on(arguments)
    with OnnxSubgraph().open():  # a trial, to find what a trip assigns
        called = cond_subgraph_index, body_subgraph_index
        places = list({place: 0 for index in called for place in _call_aside(walker, index, arguments)[1]})
    initial = [*_tensors([arguments[k] for k in changing]), *(_held(walker, place) for place in places)]
    body = OnnxSubgraph(INT64, BOOL, *(x.dtype for x in initial))
    _keep_ranks(initial, body.inputs[2:], [graph.inputs[k] for k in changing])
    with body.open():
        following = walker.call(body_subgraph_index, among_arguments(_keep_variables(walker, places, body.inputs[2:])))
        carried = [_shaped(_tensors([following[k]])[0], graph.inputs[k]) for k in changing]
        results = [goes_on(among_arguments(carried)), *carried, *(_held(walker, place) for place in places)]
    outputs = nodes("Loop", [None, starts, *initial], [x.dtype for x in initial], body=body.giving(results))
    _keep_ranks(initial, outputs, [graph.inputs[k] for k in changing])
    return among_arguments(_keep_variables(walker, places, outputs))


def _with_lists_filled(walker: Walker, body: int, arguments: list[Argument], changing: list[int]) -> list[Argument]:
    """The arguments that change. A loop carries a list as a tensor, so one that is only reserved starts as zeros."""
    values = [arguments[k] for k in changing]
    if not any(isinstance(x, ReservedList) for x in values):
        return values
    # A trial trip shows the type and the shape of the items. Nothing reads its values, so the C does not compute them.
    trial = _call_aside(walker, body, arguments)[0]
    for place, k in enumerate(changing):
        if isinstance(reserved := arguments[k], ReservedList):
            (items,) = _tensors([trial[k]])
            values[place] = zero_items(reserved, items.dtype, node("Shape", items, start=1))
    return values


def _keep_ranks(initial: Sequence[Held], carried: Sequence[OnnxValue], tensors: Sequence[TfliteTensor]) -> None:
    """Where the file gives a carried tensor no rank, it has that of its first value."""
    for first, value, tensor in zip(initial, carried, tensors, strict=False):
        if not tensor.has_rank and (shape := operand_of(tensor, first).tensor.shape):
            writer().shapes.declare(value.name, value.dtype, [None] * len(shape))


@op("STABLEHLO_COMPOSITE")
def composite(*operands: TfliteOperand, decomposition_subgraph_index: int, walker: Walker) -> list[Argument]:
    """Any composite is compiled from the subgraph that spells it out."""
    return walker.call(decomposition_subgraph_index, _arguments(operands))


def _call_aside(walker: Walker, index: int, arguments: list[Argument]) -> tuple[list[Argument], dict[Place, Held]]:
    """A subgraph's results and what it assigns. The walker's variables stay as they were."""
    before = dict(walker.assigned)
    results = walker.call(index, arguments)
    assigned = {place: value for place, value in walker.assigned.items() if value is not before.get(place)}
    walker.assigned = before
    return results, assigned


def _keep_variables(walker: Walker, places: Sequence[Place], values: list[OnnxValue]) -> list[OnnxValue]:
    """The last values are those of the variables. Gives the others."""
    count = len(values) - len(places)
    walker.assigned |= zip(places, values[count:], strict=True)
    return values[:count]


def _held(walker: Walker, place: Place) -> Held:
    return walker.read(place, walker.variables[place].tensor)


def _arguments(operands: Sequence[TfliteOperand | Resource | ReservedList]) -> list[Argument]:
    return [x.stored if isinstance(x, TfliteOperand) else x for x in operands]


def _tensors(arguments: Sequence[Argument]) -> list[Held]:
    tensors = [x for x in arguments if isinstance(x, OnnxValue | np.ndarray)]
    require(len(tensors) == len(arguments), "it chooses a variable, an empty list or complex numbers at run time")
    return tensors


def _truth(condition: Held) -> OnnxValue:
    return reshape(cast(condition, BOOL), [])


def _shaped(x: Held, tensor: TfliteTensor) -> Held:
    """The file may know a size that no formula proves, as when slices at a run-time position are joined."""
    fixed = [extent for extent in tensor.shape if extent is not None]
    return reshape(x, fixed) if fixed and len(fixed) == len(tensor.shape) else x
