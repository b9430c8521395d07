"""Seeded random samples that the model accepts."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import onnx

from onnx2c.codegen.samples import STYLES, cleared_state, input_shape, random_values
from onnx2c.errors import CompileError
from onnx2c.ir.dims import Symbol
from onnx2c.ir.dtypes import Array
from onnx2c.planner.plan import Plan
from onnx2c.verify.data import Sample
from onnx2c.verify.reference import Reference, RefusedInputs

_RANDOM_SIZES = 8  # tried for each sample, before the largest size
_KEEP_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice")


def random_samples(plan: Plan, model: onnx.ModelProto, reference: Reference, count: int, seed: int) -> list[Sample]:
    """The first is of the largest size, the second of the smallest, and the rest lie between."""
    program, generator = plan.program, np.random.RandomState(seed)
    state, ranges = cleared_state(plan.program, plan.boundary), known_ranges(model)
    ports = [port for port in program.inputs if port.name not in state]
    samples: list[Sample] = []
    for number in range(count):
        held = {
            dim: extent
            for port in program.inputs
            for dim, extent in zip(port.view.shape, state[port.name].shape if port.name in state else (), strict=False)
            if isinstance(dim, Symbol)
        }
        for sizes, style in itertools.product(_sizes(plan, number, held, generator), STYLES):
            sample = {
                port.name: random_values(
                    generator, port.view.dtype, input_shape(port, sizes), ranges.get(port.name, style)
                )
                for port in ports
            }
            try:
                outputs = reference.run(sample | state)
                break
            except RefusedInputs as error:
                refusal = error
        else:
            raise CompileError(f"no random inputs suit the model, so give some with --data. {refusal}")
        samples.append(sample)
        state = next_state(plan, [outputs[name] for name in program.output_names])
    return samples


def next_state(plan: Plan, outputs: list[Array]) -> Sample:
    return {plan.program.inputs[carry.input].name: outputs[carry.output] for carry in plan.boundary.carries}


def _sizes(
    plan: Plan, number: int, held: Mapping[Symbol, int], generator: np.random.RandomState
) -> Iterator[dict[Symbol, int]]:
    """A model may take only some sizes, such as multiples of its stride."""
    free = [symbol for symbol in dict.fromkeys(plan.program.fields.values()) if symbol not in held]
    largest = {symbol: symbol.bounds[1] for symbol in free}
    smallest = {symbol: symbol.bounds[0] for symbol in free}
    choices = {0: [largest], 1: [smallest]}.get(number, [])
    for attempt in range(_RANDOM_SIZES if free else 0):
        drawn = {symbol: int(generator.randint(symbol.bounds[0], symbol.bounds[1] + 1)) for symbol in free}
        unit = 1 << attempt
        choices.append({symbol: min(-(-size // unit) * unit, symbol.bounds[1]) for symbol, size in drawn.items()})
    return ({**sizes, **held} for sizes in [*choices, largest])


def known_ranges(model: onnx.ModelProto) -> dict[str, tuple[int, int]]:
    """The ranges of masks, and of inputs that index a constant table."""
    tables = {tensor.name: tensor.dims for tensor in model.graph.initializer}
    origins = {value.name: value.name for value in model.graph.input}
    ranges = {name: (0, 1) for name in origins if "mask" in name.lower()}
    for node in model.graph.node:
        if node.op_type in _KEEP_VALUES and node.input[0] in origins:
            origins[node.output[0]] = origins[node.input[0]]
        elif node.op_type == "Gather" and node.input[0] in tables and (name := origins.get(node.input[1])):
            last = tables[node.input[0]][next((a.i for a in node.attribute if a.name == "axis"), 0)] - 1
            ranges[name] = 0, min(last, ranges.get(name, (0, last))[1])
    return ranges
