"""Check, without tracing, that a model's names are unambiguous and that its functions come to an end."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

import onnx

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.load.onnx_graph import FunctionKey, domain_name, function_key, local_functions, subgraphs
from onnx2c.limits import MOST_NESTING, MOST_NODES


def check_structure(model: onnx.ModelProto) -> None:
    functions = local_functions(model)
    if len(functions) < len(model.functions):
        raise CompileError("the model defines one function twice, so it is damaged. Export it again.")
    for owner in (model, *model.functions):
        versions = {(domain_name(entry.domain), entry.version) for entry in owner.opset_import}
        _check_distinct((domain for domain, _ in versions), "imports two opsets of the domain")
    sizes: dict[FunctionKey, int] = {}

    def size_of_graph(graph: onnx.GraphProto, depth: int) -> int:
        inputs = [value.name for value in graph.input]
        stored = [tensor.name for tensor in (*graph.initializer, *(s.values for s in graph.sparse_initializer))]
        if not all([*inputs, *(value.name for value in graph.output)]):
            raise CompileError("an input or output of the model has no name, so it is damaged. Export it again.")
        _check_distinct(inputs, "has two inputs named")
        _check_distinct(stored, "has two initializers named")
        return size_of_nodes(graph.node, {*inputs, *stored}, depth)

    def size_of_nodes(nodes: Sequence[onnx.NodeProto], given: Iterable[str], depth: int) -> int:
        if depth >= MOST_NESTING:
            raise CompileError(f"functions or subgraphs recurse, or nest more than {MOST_NESTING} deep. Flatten them.")
        size = len(nodes)
        for node in nodes:
            if size > MOST_NODES:
                break
            size += sum(size_of_graph(graph, depth + 1) for graph in subgraphs(node))
            if (key := function_key(node)) in functions and key not in sizes:
                sizes[key] = size_of_nodes(functions[key].node, functions[key].input, depth + 1)
            size += sizes.get(key, 0)
        if size > MOST_NODES:
            raise CompileError(
                f"the model has over {MOST_NODES:,} nodes, with its functions written out. Use a smaller one."
            )
        _check_distinct([*given, *(name for node in nodes for name in node.output if name)], "gives two values to")
        return size

    size_of_graph(model.graph, 0)


def _check_distinct(names: Iterable[str], fault: str) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise CompileError(f"the model {fault} {quoted(name)}, so it is damaged. Export it again.")
