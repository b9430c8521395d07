"""The C of a `Sort`: a function that orders two elements, and a heap sort that calls it."""

from __future__ import annotations

from onnx2c.codegen.statements.body import Body
from onnx2c.codegen.statements.operations import bare
from onnx2c.emit.function import c_function_text
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Index, Symbol
from onnx2c.ir.dtypes import is_float
from onnx2c.ir.nodes import Sort
from onnx2c.ir.scalar import Expr
from onnx2c.templates import environment_beside

_ENVIRONMENT = environment_beside(__file__)


def write_sort(body: Body, node: Sort) -> None:
    rows, count, kept = node.source.shape[0], node.source.shape[1], node.result.shape[1]
    order = Body(body.unit)
    precedes = _define_order(order, node)
    body.pointers |= order.pointers
    row = Index(rows)
    with body.loops([row]):
        text = _ENVIRONMENT.get_template("sort.c.j2").render(
            precedes=precedes,
            row=", ".join([*order.pointers.values(), body.dim(row * count)]),
            kept=body.dim(kept, is_bare=False),
            count=body.dim(count),
            start=body.dim(row * kept),
        )
        body.lines.extend(text.splitlines())


def _define_order(order: Body, node: Sort) -> str:
    """Names a function that says whether position `a` of a row comes before `b`. Ties keep their order."""
    start, first, second = (Symbol(name, 0, dims.upper(node.source.size)) for name in ("start", "a", "b"))
    order.bind({start: "start", first: "a", second: "b"})
    x, y = (algebra.load(node.source.buffer, start + at) for at in (first, second))
    if node.descending:
        x, y = y, x
    precedes = _is_less(x, y) | (~_is_less(y, x) & algebra.apply("lt", first, second))
    order.prepare(precedes)
    order.lines.append(f"return {bare(order.value(precedes))};")
    parameters = [*order.parameters(), "int32_t start", "int32_t a", "int32_t b"]
    body = "\n".join(["(void)start;", *order.lines])
    return order.unit.function("precedes", c_function_text(parameters, body, "bool", "static inline"))


def _is_less(x: Expr, y: Expr) -> Expr:
    """A NaN is greater than any number."""
    return (x < y) | (x.eq(x) & ~y.eq(y)) if is_float(x.dtype) else x < y
