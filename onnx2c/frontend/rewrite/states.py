"""Gather a model's states, from `--state` and from its own variables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.load.input_axes import fed_inputs
from onnx2c.frontend.rewrite.annotations import variables_of
from onnx2c.ir.state import State
from onnx2c.options import Options


def states_of(model: onnx.ModelProto, options: Options) -> tuple[State, ...]:
    """A paired output is shown only if `--only-output` names it, or if the model would be left with no output."""
    inputs = [value.name for value in fed_inputs(model.graph)]
    outputs = list(dict.fromkeys([*(value.name for value in model.graph.output), *options.only_output]))
    for source, target in options.state.items():
        _require_among(source, inputs, "input")
        _require_among(target, outputs, "output")
    unpaired = [name for name in outputs if name not in options.state.values()]
    shown = options.only_output or unpaired or outputs
    paired = [
        State(source, target, np.asarray(0), is_shown=target in shown) for source, target in options.state.items()
    ]
    variables = [] if options.stateless else variables_of(model).values()
    return *paired, *variables


def with_hidden_outputs_last(original: onnx.ModelProto, states: Sequence[State]) -> onnx.ModelProto:
    hidden = {state.output for state in states if not state.is_shown}
    outputs = sorted(original.graph.output, key=lambda value: value.name in hidden)
    if outputs == list(original.graph.output):
        return original
    model = onnx.ModelProto()
    model.CopyFrom(original)
    del model.graph.output[:]
    model.graph.output.extend(outputs)
    return model


def _require_among(name: str, names: Sequence[str], kind: str) -> None:
    if name not in names:
        known = ", ".join(map(quoted, names)) or "none"
        raise CompileError(f"--state names {quoted(name)}, which is no {kind} of the model. It has: {known}.")
