"""Make every test that can fail a run come before the first write over a state's old values.

An index is checked where it is used, and a decoder uses its position in every layer. Here those checks become nodes of
their own, and move ahead with whatever they read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnx2c.ir import algebra, dims
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.nodes import Check, Graph, Map, Node, Producer, Update
from onnx2c.ir.program import Program
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Const, Expr, Guard, Reduce, Select, walk
from onnx2c.ir.uses import parts, reads, rewritten
from onnx2c.ir.views import Buffer


def with_checks_first(program: Program) -> Program:
    """The program stays as it is if a test needs the result of such a write."""
    graph = program.graph
    hidden = {state.input for state in program.states if not state.is_shown}
    stored = {port.view.buffer for port in program.inputs if port.name in hidden}

    def overwrites(node: Node) -> bool:
        return isinstance(node, Update) and node.initial.buffer in stored and not node.appends

    first = next((at for at, node in enumerate(graph.nodes) if overwrites(node)), None)
    if first is None:
        return program
    later = _without_repeats([part for node in graph.nodes[first:] for part in _with_guards_apart(node)])
    early = _tests_and_sources(later)
    if any(map(overwrites, early)):
        return program
    nodes = (*graph.nodes[:first], *(node for node in later if node in early), *(n for n in later if n not in early))
    return replace(program, graph=Graph(nodes, graph.results))


def _with_guards_apart(node: Node) -> list[Node]:
    if isinstance(node, Update):
        roots = [node.offset, node.value] if isinstance(node.condition, Const) and node.condition.value else []
    elif isinstance(node, Map):
        roots = [node.body]
    else:
        return [node]
    guards = [guard for guard in dict.fromkeys(_certain_guards(roots)) if node.result.buffer not in guard.buffers]
    checks = []
    for guard in guards:
        around = tuple(i for i in node.indices if i in guard.condition.variables or dims.lower(i.extent) < 1)
        failures = algebra.reduction("max", around, algebra.cast(~guard.condition, INT32))
        checks.append(Check(failures < 1 if around else guard.condition, guard.status, origin=node.origin))
    return [*checks, rewritten(node, Rewriter(parts={guard: guard.value for guard in guards}))] if guards else [node]


def _certain_guards(roots: Sequence[Expr]) -> Iterator[Guard]:
    """The guards that are evaluated at every position."""
    pending, seen = list(roots), set()
    while pending:
        if (expr := pending.pop()) in seen or isinstance(expr, Reduce):
            continue
        seen.add(expr)
        if isinstance(expr, Guard):
            yield expr
        pending += [expr.condition] if isinstance(expr, Select) else expr.children


def _without_repeats(nodes: Sequence[Node]) -> list[Node]:
    distinct: dict[object, Node] = {}
    for node in nodes:
        distinct.setdefault(node.condition if isinstance(node, Check) else node, node)
    return list(distinct.values())


def _tests_and_sources(nodes: Sequence[Node]) -> set[Node]:
    found: set[Node] = set()
    needed: set[Buffer] = set()
    for node in reversed(nodes):
        expressions = walk(*(part for part in parts(node) if isinstance(part, Expr)))
        may_fail = not isinstance(node, Producer) or any(isinstance(part, Guard) for part in expressions)
        if may_fail or any(view.buffer in needed for view in node.results):
            found.add(node)
            needed.update(reads(node))
    return found
