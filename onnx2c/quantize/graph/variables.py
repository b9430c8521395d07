"""A model's own variables are quantised as state between an input and an output, and then hidden again."""

from __future__ import annotations

from collections.abc import Mapping

import onnx
from onnx import numpy_helper

from onnx2c.ir.state import State


def with_variables_hidden(original: onnx.ModelProto, variables: Mapping[str, State]) -> onnx.ModelProto:
    """Undoes `with_variables_as_ports`. The metadata that declares them has been kept."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for ports in model.graph.input, model.graph.output:
        del ports[len(ports) - len(variables) :]
    model.graph.initializer.extend(numpy_helper.from_array(one.initial, name) for name, one in variables.items())
    return model
