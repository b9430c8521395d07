"""What `--hop` asks of a program, and what came of it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from onnx2c.ir.dims import Dim
from onnx2c.ir.layers import Layer
from onnx2c.ir.nodes import Node, Origin


class HopAxis(NamedTuple):
    input: str
    axis: int
    dimension: str  # as the flag names it
    size: int  # the positions of one run
    extent: Dim  # a window, or a symbol for the length of a whole signal


class Stop(NamedTuple):
    """A node that reads a whole window of cached rows in each run."""

    origin: Origin
    reason: str
    remedy: str  # empty if nothing would gain more


@dataclass(frozen=True)
class Hop:
    axes: tuple[HopAxis, ...]
    through_padding: bool = False
    depth: int | None = None  # the most nodes of a fixed window that may be incremental
    # The rest is filled in by `onnx2c.passes.hops`.
    warmup_runs: int = 0
    incremental: tuple[Node, ...] = ()  # as they were before that
    stops: tuple[Stop, ...] = ()
    sees_past: bool = False  # whether any layer does read the past in place of its padding

    @property
    def is_window(self) -> bool:
        return all(isinstance(axis.extent, int) for axis in self.axes)

    def is_incremental(self, node: Node) -> bool:
        """A layer shares its origin with the Maps around it, which may differ from it in this."""
        inner = (part for one in self.incremental for body in one.bodies for part in body.walk())
        alike = (other for other in (*self.incremental, *inner) if isinstance(other, Layer) == isinstance(node, Layer))
        return any(other.origin == node.origin for other in alike)
