"""What to tell users about the nodes that cannot compute only what is new."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.rewrite.outputs import as_item
from onnx2c.ir.dims import Symbol
from onnx2c.ir.nodes import Graph, Node
from onnx2c.ir.state.delay_lines import Keep
from onnx2c.ir.state.hops import Hop
from onnx2c.ir.uses import reads, symbols_defined, symbols_in
from onnx2c.ir.views import Buffer, View
from onnx2c.limits import MOST_TENSOR_BYTES
from onnx2c.passes.hops.analysis import Analysis
from onnx2c.passes.hops.timelines import Obstacle, Signals


def refuse_whole_signals(outputs: Mapping[str, View], found: Analysis, hop: Hop, signals: Signals) -> None:
    """Names the first node that stands in the way of an output, or else of a check."""
    causes: dict[Buffer | Symbol, tuple[Node, Obstacle]] = {}
    checks = []
    for node in found.nodes:
        used = *reads(node), *sorted(symbols_in(node), key=str)
        inherited = next((causes[one] for one in used if one in causes), None)
        if cause := inherited or ((node, found.obstacles[node]) if node in found.obstacles else None):
            causes |= dict.fromkeys([*(view.buffer for view in node.results), *symbols_defined(node)], cause)
            if not node.results:
                checks.append(cause)
        elif node in found.slides:
            last_state = Obstacle("its last state belongs to the end of the signal", "use its output for each step")
            causes |= {view.buffer: (node, last_state) for view in node.results if view.buffer not in signals.timelines}
    lost = {name: causes[view.buffer] for name, view in outputs.items() if view.buffer in causes}
    if not lost and not checks:
        return
    node, obstacle = [*lost.values(), *checks][0]
    kept = [f"--only-output {as_item(name)}" for name in outputs if name not in lost] if lost else []
    window = " ".join(dict.fromkeys(f"--dim {as_item(str(axis.extent), '=W')}" for axis in hop.axes))
    remedies = [remedy_for(obstacle, hop), f"keep the other outputs with {' '.join(kept)}" if kept else ""]
    remedy = ", or ".join([*filter(None, remedies), f"give it a window of W positions with {window}"])
    raise CompileError(
        f"{node.origin.operator} node {quoted(node.origin.name)} cannot run hop by hop on an endless signal: "
        f"{obstacle.reason}. {remedy[0].upper()}{remedy[1:]}."
    )


def refuse_large_tensors(graph: Graph, string_bytes: int) -> None:
    """The tracer cannot hold an endless tensor to the limit on sizes, so what a run holds of it is checked here."""
    for node in graph.walk():
        buffers = [view.buffer for view in node.results]
        if isinstance(node, Keep):
            buffers += [node.fresh.buffer, Buffer(node.fresh.dtype, node.line.length)]
        if any(buffer.byte_size(string_bytes) > MOST_TENSOR_BYTES for buffer in buffers):
            raise CompileError(
                f"with --hop, {node.origin.operator} node {quoted(node.origin.name)} needs more than 1 GiB of the "
                "signal at once. Use a shorter hop, or a model that reaches less far."
            )


def warnings_of(hop: Hop) -> Iterator[str]:
    for origin, reason, remedy in [stop for stop in hop.stops if stop.remedy][:1]:
        yield (
            f"with --hop, {origin.operator} node {quoted(origin.name)} and all after it still compute the whole window "
            f"in each run, since {reason}. To gain more, {remedy}."
        )


def remedy_for(obstacle: Obstacle, hop: Hop) -> str:
    if obstacle.hop_factor == 1:
        return obstacle.remedy
    flags = dict.fromkeys(
        f"--hop {as_item(axis.dimension, f'={axis.size * obstacle.hop_factor}')}" for axis in hop.axes
    )
    return f"use {' '.join(flags)}, or a multiple"
