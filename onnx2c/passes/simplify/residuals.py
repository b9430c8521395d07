"""Find where a gather has moved into a residual block, but not through it.

The branch and the shortcut must then both be stored whole. Without the move, they stream into the sum that joins them.
"""

from __future__ import annotations

from onnx2c.ir.layers import Add, Conv
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.uses import Uses, reads
from onnx2c.ir.views import Buffer, View
from onnx2c.passes.patterns.elementwise import follows


def join_of_cut_block(before: Graph, after: Graph) -> Node | None:
    """The first such sum in the graph before the move."""
    uses, stored = Uses(before), {view.buffer for node in after.nodes for view in node.results}
    origins: dict[Buffer, set[Buffer]] = {}  # for each tensor that is gone, the stored ones that it follows from
    for node in before.nodes:
        if isinstance(node, Map | Add | Conv) and node.result.buffer not in stored:
            sources = (origins.get(buffer, {buffer}) for buffer in reads(node))
            held = origins[node.result.buffer] = {buffer for each in sources for buffer in each if buffer in stored}
            if _is_join(node) and any(_streams_from(buffer, held, uses) for buffer in held):
                return node
    return None


def _is_join(node: Node) -> bool:
    if not isinstance(node, Map):
        return isinstance(node, Add)
    return sum(follows(node, View(buffer, (buffer.size,))) for buffer in reads(node) if buffer.data is None) > 1


def _streams_from(branch: Buffer, shortcuts: set[Buffer], uses: Uses) -> bool:
    """Whether convolutions and Maps that nothing else reads lead from a shortcut to the branch."""
    while uses.sole_reader(branch) and isinstance(node := uses.producer.get(branch), Conv | Map):
        sources = [buffer for buffer in reads(node) if buffer.data is None]
        if len(sources) != 1:
            return False
        if (branch := sources[0]) in shortcuts:
            return True
    return False
