"""Find, before tracing, every node that has no definition."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import onnx

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.frontend.load.onnx_graph import (
    FunctionKey,
    domain_name,
    function_key,
    local_functions,
    needed_nodes,
    node_name,
    opsets_of,
    subgraphs,
)
from onnx2c.frontend.ops import qonnx  # Importing its package fills the registry.
from onnx2c.frontend.rewrite.outputs import offer
from onnx2c.frontend.trace.registry import REFUSED, find_operator

# ONNX Runtime's tools write the first into models of any opset. The others were experimental before they were standard.
_EARLY = {"LayerNormalization", "MeanVarianceNormalization", "ThresholdedRelu"}

_Missing = tuple[str, str]  # an operator with the reason, and the name of a node


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema | None:
    domain = domain_name(node.domain)
    try:
        return onnx.defs.get_schema(node.op_type, opsets.get(domain, 1), domain)
    except (onnx.defs.SchemaError, TypeError):  # the second is an opset beyond 32 bits
        return None


def check_operators(model: onnx.ModelProto) -> None:
    functions = local_functions(model)

    in_functions: dict[FunctionKey, list[_Missing]] = {}

    def missing_in(
        nodes: Sequence[onnx.NodeProto], outputs: Iterable[str], opsets: Mapping[str, int]
    ) -> list[_Missing]:
        return list(dict.fromkeys(each for node in needed_nodes(nodes, outputs)[0] for each in missing(node, opsets)))

    def missing(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Iterator[_Missing]:
        if function := functions.get(key := function_key(node)):
            if key not in in_functions:
                in_functions[key] = []  # in case it calls itself
                in_functions[key] = missing_in(function.node, function.output, {**opsets, **opsets_of(function)})
            yield from in_functions[key]
        elif reason := _why_not(node, opsets):
            operator = printable(".".join(filter(None, [domain_name(node.domain), node.op_type])))
            yield f"{operator} ({reason})", quoted(node_name(node))
        for graph in subgraphs(node):
            yield from missing_in(graph.node, [value.name for value in graph.output], opsets)

    found: dict[str, dict[str, None]] = {}
    refused, opsets = [], opsets_of(model)
    for node in needed_nodes(model.graph.node, [value.name for value in model.graph.output])[0]:
        for what, name in missing(node, opsets):
            found.setdefault(what, {})[name] = None
            refused.append(node)
    if found:
        lines = "".join(f"\n  {what}: {', '.join(names)}" for what, names in found.items())
        raise CompileError(
            f"the model has operators that onnx2c cannot compile:{lines}\nExport it without them, or cut it before "
            f"them with --only-output TENSOR and do that part in the firmware.{offer(model.graph, refused)}"
        )


def _why_not(node: onnx.NodeProto, opsets: Mapping[str, int]) -> str | None:
    domain = domain_name(node.domain)
    if (domain, node.op_type) in REFUSED:
        return REFUSED[domain, node.op_type]
    if domain not in opsets and domain not in qonnx.DOMAINS:  # QONNX's own tools do not ask for the import.
        return "the model imports no opset for its domain"
    schema = schema_of(node, opsets)
    if schema is None and onnx.defs.has(node.op_type, domain) and node.op_type not in _EARLY:
        return f"not in opset {opsets[domain]}"
    if find_operator(domain, node.op_type, opsets.get(domain, 1)):
        return None
    if schema is None:
        return "not a known operator"
    return None if schema.has_function or schema.has_context_dependent_function else "not implemented"  # type: ignore[attr-defined]
