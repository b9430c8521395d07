"""A whole model: its graph, its named inputs and outputs, and its dimensions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.dtypes import Array
from onnx2c.ir.hops import Hop
from onnx2c.ir.nodes import Graph
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import Buffer, View


@dataclass(frozen=True)
class Input:
    name: str
    view: View
    axes: tuple[int | str, ...]  # a number, or the name of a variable dimension


@dataclass(frozen=True)
class DimGroup:
    """Dynamic dimensions that are equal in every run."""

    name: str  # elected from `members`
    members: tuple[str, ...]
    dim: Dim  # a symbol, or the number that it is pinned to
    source: str  # where the bound came from, such as "--dim"; empty if it has none, and the one in `dim` is made up


class Quantization(NamedTuple):
    scale: float
    zero_point: int


class StateVariable(NamedTuple):
    """State that the model declares itself. It is among the last inputs and results, and callers see neither end."""

    output: str
    initial: Array


@dataclass(frozen=True)
class Program:
    graph: Graph
    inputs: tuple[Input, ...]
    output_names: tuple[str, ...]  # of `graph.results`
    fields: Mapping[str, Symbol]  # each variable name in the inputs; names in one group share a symbol
    groups: tuple[DimGroup, ...]
    string_bytes: int
    quantization: Mapping[tuple[str, str], Quantization] = field(
        default_factory=dict
    )  # by "input" or "output", and name
    zero_points: tuple[tuple[Buffer, Expr], ...] = ()  # of traced buffers that are centred with no dequantize
    state_zeros: Mapping[str, int] = field(default_factory=dict)  # the zero point of each quantised state, by input
    variables: Mapping[str, StateVariable] = field(default_factory=dict)  # by input
    delayed: Mapping[str, str] = field(default_factory=dict)  # states in delay lines, which are no longer inputs
    unlisted: tuple[str, ...] = ()  # the last outputs, which only a state needs
    hop: Hop | None = None
    has_weights_file: bool = False
    model_hash: str = "0" * 16
    graph_hash: str = ""  # of the model without the values that its weights file holds
    warnings: tuple[str, ...] = ()  # what users must know of a model that compiles; each names a cause and a remedy

    @property
    def shown_outputs(self) -> int:
        """How many of the first results the caller sees."""
        unseen = {*self.unlisted, *(variable.output for variable in self.variables.values())}
        return sum(name not in unseen for name in self.output_names)
