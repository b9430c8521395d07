"""A program as text, one primitive a line, with shapes in the elected names of their dimensions."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.errors import printable
from onnx2c.ir.nodes import Check, Graph, Measure, Node
from onnx2c.ir.program import Program
from onnx2c.ir.uses import reads
from onnx2c.ir.views import Buffer, View


def dump(program: Program) -> str:
    numbers: dict[Buffer, int] = {}

    def name(buffer: Buffer) -> str:
        return f"%{numbers.setdefault(buffer, len(numbers))}"

    def typed(view: View) -> str:
        return f"{name(view.buffer)}: {view.describe()}"

    def target(node: Node) -> str:
        if isinstance(node, Measure):
            return f"{node.symbol.name} in {node.symbol.bounds[0]}..{node.symbol.bounds[1]}"
        return f"{node.status.name} unless" if isinstance(node, Check) else ", ".join(map(typed, node.results))

    def lines(graph: Graph, indent: str) -> Iterator[str]:
        for node in graph.nodes:
            operands = ", ".join(name(buffer) for buffer in reads(node) if buffer.data is None)
            origin = f"{node.origin.operator} {node.origin.name}"
            yield f"{indent}{target(node)} = {type(node).__name__}({operands})  # {origin}"
            for body in node.bodies:
                yield from lines(body, indent + "  ")
                yield f"{indent}  yield {', '.join(name(view.buffer) for view in body.results)}"

    inputs = [f"input {port.name} {typed(port.view)}" for port in program.inputs]
    body = list(lines(program.graph, ""))
    outputs = [f"output {n} {typed(view)}" for n, view in zip(program.output_names, program.graph.results, strict=True)]
    return "\n".join(map(printable, [*inputs, *body, *outputs]))
