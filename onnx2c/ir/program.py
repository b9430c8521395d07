"""A whole model: its graph, its named inputs and outputs, and its dimensions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.dtypes import Array
from onnx2c.ir.nodes import Graph, Map
from onnx2c.ir.scalar import Expr
from onnx2c.ir.state import State
from onnx2c.ir.state.hops import Hop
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


@dataclass(frozen=True, eq=False)
class RowFeed:
    """How the rows of a camera's frame fill an input, outside the graph."""

    frame: str  # the input that the model had
    pixels: str  # the input that is filled
    last_row: str  # an input that no node reads, which keeps a row until the next comes
    frame_rows: int
    row_bytes: int
    seen_bytes: range  # of each row
    resize: Map  # gives one row of the pixels, from the three buffers below
    upper: Buffer
    lower: Buffer
    weight: Buffer
    lower_rows: Array  # for each row of the pixels, the last row of the frame that it needs
    weights: Array  # likewise, what `weight` must hold


@dataclass(frozen=True)
class Program:
    graph: Graph
    inputs: tuple[Input, ...]
    output_names: tuple[str, ...]  # of `graph.results`
    fields: Mapping[str, Symbol]  # each variable name in the inputs; names in one group share a symbol
    groups: tuple[DimGroup, ...]
    string_bytes: int
    # The scales of the ports, by "input" or "output" and name.
    quantization: Mapping[tuple[str, str], Quantization] = field(default_factory=dict)
    zero_points: tuple[tuple[Buffer, Expr], ...] = ()  # of traced buffers that are centred with no dequantize
    states: tuple[State, ...] = ()  # The outputs of those that are not shown come last.
    hop: Hop | None = None
    row_feed: RowFeed | None = None
    class_names: tuple[str, ...] = ()
    has_weights_file: bool = False
    model_hash: str = "0" * 16
    graph_hash: str = ""  # of the model without the values that its weights file holds
    warnings: tuple[str, ...] = ()  # what users must know of a model that compiles; each names a cause and a remedy

    @property
    def shown_outputs(self) -> int:
        """How many of the first results the caller sees."""
        hidden = {state.output for state in self.states if not state.is_shown}
        return sum(name not in hidden for name in self.output_names)

    @property
    def given_inputs(self) -> tuple[Input, ...]:
        """The inputs that the caller fills."""
        carried = {state.input for state in self.states}
        return tuple(port for port in self.inputs if port.name not in carried)

    @property
    def variables(self) -> dict[str, State]:
        """The states that the model declares itself, by input."""
        return {state.input: state for state in self.states if state.is_variable}
