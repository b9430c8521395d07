"""Whose each function and constant of the C file is, in the words of `inspect`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx2c.codegen.hooks import numbered_layers
from onnx2c.codegen.unit import Owner
from onnx2c.ir.layers import Layer
from onnx2c.ir.nodes import Node, Origin, Producer
from onnx2c.names import word
from onnx2c.planner.plan import Plan

_LAST_WORDS = re.compile(r"(?:^|_)(\w{1,24})$")


class Owners:
    def __init__(self, plan: Plan) -> None:
        self._numbers: dict[Node, int] = {layer.node: layer.number for layer in numbered_layers(plan)}

    def of(self, nodes: Sequence[Node]) -> Owner:
        """The owner of one node's code, or of a whole stream's."""
        first, last = self._numbers.get(nodes[0]), self._numbers.get(nodes[-1])
        if len(nodes) > 1:
            stem = f"layers{first}to{last}"
        else:
            stem = f"{'check' if first is None else f'layer{first}'}_{_short_name(nodes[0].origin)}"
        return Owner(stem, tuple(map(self._describe, nodes)))

    def _describe(self, node: Node) -> str:
        number = f"Layer {self._numbers[node]}, " if node in self._numbers else ""
        source = f"{node.source.describe()} -> " if isinstance(node, Layer) else ""
        shapes = f": {source}{node.result.describe()}" if isinstance(node, Producer) else ""
        return f"{number}{node.origin.operator} {node.origin.name[-70:]}".rstrip() + shapes


def _short_name(origin: Origin) -> str:
    """The end of it, since exporters put a path first. Lower case keeps it apart from macros."""
    found = _LAST_WORDS.search(word(origin.name[-32:])) if origin.name else None
    return (found[1] if found else word(origin.operator)).lower()
