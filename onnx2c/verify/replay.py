"""Check each layer of the C against the NumPy evaluator, which is given the C's own inputs to that layer."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnx2c.codegen.hooks import NumberedLayer, numbered_layers
from onnx2c.ir import dims
from onnx2c.ir.dtypes import Array, bits, is_integer
from onnx2c.ir.evaluate import Evaluator, bind_inputs
from onnx2c.ir.nodes import Node
from onnx2c.ir.views import Buffer
from onnx2c.planner.checker import matching
from onnx2c.planner.costs import float_operations
from onnx2c.planner.plan import Control, Copy, Flow, Plan, nodes_of
from onnx2c.verify.comparison import Difference, Tolerance
from onnx2c.verify.executable import decoded
from onnx2c.verify.probe import whole_result


class LayerResult(NamedTuple):
    layer: NumberedLayer
    array: Array  # as the C has it
    difference: Difference


def replay(plan: Plan, inputs: Sequence[Array], logged: Sequence[deque[bytes]]) -> Iterator[LayerResult]:
    """In the order of the run. `inputs` include those that the state holds."""
    evaluator = bind_inputs(plan.program, inputs)
    layers: dict[Node, NumberedLayer] = {layer.node: layer for layer in numbered_layers(plan)}
    shared = _shared_storage(plan, evaluator)
    for node in _nodes_run(plan, evaluator):
        evaluator.run_node(node)
        if layer := layers.get(node):
            view, raw = layer.node.result, whole_result(plan, layer, logged[layer.number], evaluator)
            expected = evaluator.array(view)
            if raw is None:
                yield LayerResult(layer, expected, Difference(np.inf, expected.size, "it did not run to its end"))
                return
            got = decoded(raw, view.dtype, expected.shape, plan.program.string_bytes)
            evaluator.memory[view.buffer] = shared.get(view.buffer, np.empty(got.size, got.dtype))
            evaluator.memory[view.buffer][: got.size] = got.reshape(-1)
            is_rounded = is_integer(view.dtype) and bits(view.dtype) <= 16 and float_operations(node)
            yield LayerResult(layer, got, Tolerance().compare(got, expected, 1 if is_rounded else None))


def _shared_storage(plan: Plan, evaluator: Evaluator) -> dict[Buffer, Array]:
    """The pieces of a Concat or a Split lie within the whole, and no step moves them."""
    shared: dict[Buffer, Array] = {}
    for buffer, (whole, offset) in plan.parts.items():
        if whole not in shared:
            shared[whole] = np.resize(evaluator.memory.get(whole, np.zeros(1, whole.dtype)), dims.upper(whole.size))
        shared[buffer] = shared[whole][offset // buffer.dtype.itemsize :][: dims.upper(buffer.size)]
        if buffer in evaluator.memory:
            shared[buffer][: evaluator.memory[buffer].size] = evaluator.memory[buffer]
    evaluator.memory |= shared
    return shared


def _nodes_run(plan: Plan, evaluator: Evaluator) -> Iterator[Node]:
    """Follows the branches and loops, and does the copies."""
    jumps: dict[int, int] = {}  # to the step before the next one
    for at, step in enumerate(plan.steps):
        if isinstance(step, Control) and step.flow in (Flow.IF, Flow.LOOP):
            middle, end = matching(plan.steps, at)
            test = next((k for k in range(at, end) if isinstance(s := plan.steps[k], Control) and s.flag), at)
            jumps |= {at: middle, middle: end} if step.flow is Flow.IF else {test: end, end: at}
    at = 0
    while at < len(plan.steps):
        step = plan.steps[at]
        if isinstance(step, Copy):
            _copy(step, evaluator)
        elif isinstance(step, Control) and not (step.flag and evaluator.symbols[step.flag]):
            at = jumps.get(at, at)
        yield from nodes_of(step)
        at += 1


def _copy(step: Copy, evaluator: Evaluator) -> None:
    values, start = evaluator.array(step.source).reshape(-1), evaluator.size(step.offset)
    target = np.zeros(max(dims.upper(step.target.size), 0), step.target.dtype)
    earlier = evaluator.memory.get(step.target, target)
    target[: earlier.size] = earlier
    target[start : start + values.size] = values
    evaluator.memory[step.target] = target
