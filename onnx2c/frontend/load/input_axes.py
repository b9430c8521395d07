"""The name of each axis of a model's inputs."""

from __future__ import annotations

import re
from typing import NamedTuple

import onnx

from onnx2c.frontend.load.onnx_graph import declared_shape

# What exporters write for "any size": a word for it, a negative number, or only marks such as `?`.
_PLACEHOLDER = re.compile(r"none|null|nil|nan|unk|unknown|undefined|dyn|dynamic|any|var|variable|-\d+|[\W_]+", re.I)


class Axis(NamedTuple):
    name: str  # its dim_param, or else <input>_<axis>
    is_written: bool  # whether that is a dim_param
    placeholder: str = ""  # a dim_param that names no size, and so makes no two axes equal


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Old files list their weights among the inputs too."""
    stored = {t.name for t in graph.initializer} | {t.values.name for t in graph.sparse_initializer}
    return [value for value in graph.input if value.name not in stored]


def axes_of(value: onnx.ValueInfoProto) -> list[int | Axis]:
    def named(axis: int, declared: str | None) -> Axis:
        if declared and not _PLACEHOLDER.fullmatch(declared.strip() or "?"):
            return Axis(declared, is_written=True)
        return Axis(f"{value.name}_{axis}", is_written=False, placeholder=declared or "")

    return [n if isinstance(n, int) else named(axis, n) for axis, n in enumerate(declared_shape(value) or ())]
