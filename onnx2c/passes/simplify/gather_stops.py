"""Find where a moved gather has stopped at a place that costs RAM.

What a gather reads is stored whole. Without the move, that may have streamed into a smaller tensor, or into the sum at
the end of a residual block.
"""

from __future__ import annotations

from onnx2c.ir import dims
from onnx2c.ir.layers import Add, Conv, Pool
from onnx2c.ir.nodes import Graph, Map, Node, Producer
from onnx2c.ir.uses import Uses, reads
from onnx2c.ir.views import Buffer, View
from onnx2c.passes.patterns.elementwise import follows


def wrongly_passed(before: Graph, after: Graph) -> Node | None:
    """A node of the graph before the move, which the gathers should not have passed."""
    uses, stored = Uses(before), {view.buffer for node in after.nodes for view in node.results}
    passed = [node for node in before.nodes if isinstance(node, Producer) and node.result.buffer not in stored]
    return _join_of_cut_block(passed, stored, uses) or _reader_of_larger_tensor(passed, stored, uses)


def bytes_of(buffer: Buffer) -> int:
    return dims.upper(buffer.size) * buffer.dtype.itemsize


def _reader_of_larger_tensor(passed: list[Producer], stored: set[Buffer], uses: Uses) -> Node | None:
    picked: dict[Node, int] = {}  # for each node, the bytes of the tensor behind it that a gather first read
    for node in reversed(passed):
        own = bytes_of(node.result.buffer)
        picked[node] = max((picked.get(reader, own) for reader in uses.readers(node.result.buffer)), default=own)

    def could_stream(buffer: Buffer) -> bool:
        is_from_stream = buffer in stored and isinstance(uses.producer.get(buffer), Add | Conv | Pool)
        return is_from_stream and buffer not in uses.results and all(each in picked for each in uses.readers(buffer))

    for node in passed:
        if any(bytes_of(buffer) > picked[node] and could_stream(buffer) for buffer in reads(node)):
            return node
    return None


def _join_of_cut_block(passed: list[Producer], stored: set[Buffer], uses: Uses) -> Node | None:
    """The first sum whose branch and shortcut are now both stored."""
    origins: dict[Buffer, set[Buffer]] = {}  # for each tensor that is gone, the stored ones that it follows from
    for node in passed:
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
