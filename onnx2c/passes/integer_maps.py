"""Take the floats out of Maps that run from integers to integers.

A function of one 8-bit value becomes a table. A sum of two, a product of two, or a scaled sum becomes fixed point.
"""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, clip
from onnx2c.ir.dims import Index
from onnx2c.ir.dtypes import INT8, INT32, bits, is_integer, limits
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import Add, Layer
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Apply, Const, Expr, Guard, Load, Select, Size, operands_of, walk
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import View, constant_view
from onnx2c.passes.fixed_point import Quantized, per_tensor, requantization, sum_of_two


class _Linear(NamedTuple):
    """`clamp(sum(term * factor) + offset, low, high)`, where each term is an integer expression."""

    terms: dict[Expr, float]
    offset: float
    low: float = -math.inf
    high: float = math.inf

    def scaled(self, factor: float) -> _Linear:
        return _Linear({term: f * factor for term, f in self.terms.items()}, self.offset * factor)


def make_integer_maps(graph: Graph) -> Graph:
    uses = Uses(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node, Map) and operands_of(node.body, "quantize"):
            node = _add_layer(node, uses) or dataclasses.replace(node, body=_in_integers(node.body))
            uses.producer[node.results[0].buffer] = node
        nodes.append(node)
    return Graph(tuple(nodes), graph.results)


def _in_integers(expr: Expr) -> Expr:
    if not (operands := operands_of(expr, "quantize")):
        return expr
    if (table := _as_table(expr)) is not None:
        return table
    if isinstance(choice := operands[0], Select):  # a Concat or a Pad
        sides = (_in_integers(algebra.quantize(side, *operands[1:])) for side in (choice.then, choice.otherwise))
        return algebra.select(choice.condition, *sides)
    target = per_tensor(expr, "quantize")
    form = target and _linear(target.operand)
    fixed = _as_fixed_point(form, target) if form and target and expr.dtype == INT8 else None
    return expr if fixed is None else fixed


def _as_table(expr: Expr) -> Expr | None:
    sites, pending = set(), [expr]
    while pending:  # not into the offsets of loads
        if (part := pending.pop()) not in sites:
            sites.add(part)
            pending += () if isinstance(part, Load) else part.children
    inputs = [part for part in sites if not isinstance(part, Apply | Select | Const)]
    if (
        len(inputs) != 1
        or not isinstance(site := inputs[0], Load)
        or not is_integer(site.dtype)
        or bits(site.dtype) > 8
    ):
        return None
    low, high = limits(site.dtype)
    index, levels = Index(high - low + 1), np.arange(low, high + 1)
    everywhere = Rewriter(buffers={site.buffer}, read=lambda *_: algebra.lift(index + low, site.dtype)).expr(expr)
    table = Evaluator().tabulate([index], everywhere)
    if table.dtype == site.dtype and np.array_equal(table, np.clip(levels, table[0], table[-1])):
        return clip(site, int(table[0]), int(table[-1]))
    return algebra.load(constant_view(table, "table").buffer, algebra.trusted_index(site, low, high) - low)


def _linear(expr: Expr) -> _Linear | None:
    if isinstance(expr, Const):
        return None if np.isnan(expr.value) else _Linear({}, float(expr.value))
    if levels := per_tensor(expr, "dequantize"):
        return _Linear({levels.operand: levels.scale}, -levels.scale * levels.zero_point)
    if not isinstance(expr, Apply) or len(expr.operands) != 2:
        return None
    first, second = (per_tensor(operand, "dequantize") for operand in expr.operands)
    if expr.operation == "mul" and first and second and first.operand.dtype == second.operand.dtype == INT8:
        left, right = (cast(side.operand, INT32) - side.zero_point for side in (first, second))
        return _Linear({left * right: first.scale * second.scale}, 0.0)
    a, b = map(_linear, expr.operands)
    if a is None or b is None:
        return None
    if not a.terms and expr.operation in ("min", "max", "mul"):
        a, b = b, a
    if expr.operation in ("min", "max") and not b.terms:
        low, high = (max(a.low, b.offset), a.high) if expr.operation == "max" else (a.low, min(a.high, b.offset))
        return a._replace(low=low, high=high) if low <= high else None
    if any((side.low, side.high) != (-math.inf, math.inf) for side in (a, b)):
        return None
    if expr.operation in ("add", "sub"):
        b = b.scaled(1 if expr.operation == "add" else -1)
        terms = {term: a.terms.get(term, 0) + b.terms.get(term, 0) for term in (*a.terms, *b.terms)}
        return _Linear(terms, a.offset + b.offset)
    if expr.operation in ("mul", "div") and not b.terms and b.offset:
        return a.scaled(b.offset if expr.operation == "mul" else 1 / b.offset)
    return None


def _pair(form: _Linear, target: Quantized) -> tuple[tuple[int, int], int, int] | None:
    steps = form.scaled(1 / target.scale)
    ratios = tuple(steps.terms.values())
    if (
        len(ratios) != 2
        or any(term.dtype != INT8 for term in form.terms)
        or not math.isfinite(sum(ratios) + steps.offset)
    ):
        return None
    return sum_of_two((ratios[0], ratios[1]), steps.offset + target.zero_point)


def _as_fixed_point(form: _Linear, target: Quantized) -> Expr | None:
    terms = [cast(term, INT32) for term in form.terms]
    if pair := _pair(form, target):
        level = algebra.apply("shr", terms[0] * pair[0][0] + terms[1] * pair[0][1] + pair[1], pair[2])
    elif len(terms) == 1 and 2**-20 < (ratio := next(iter(form.terms.values())) / target.scale) < 2**8:
        bias = form.offset / target.scale / ratio
        reach = math.ceil(256 / ratio)  # a sum beyond this saturates anyway
        rule = requantization(np.array([ratio]), target.zero_point, reach)
        if not rule or not abs(bias) < 2**29 or abs(bias - round(bias)) * ratio > 0.125:
            return None
        total = clip(terms[0], -reach - round(bias), reach - round(bias)) + round(bias)
        scaled = algebra.apply("high32", total * 2**rule.left, int(rule.multipliers[0]))
        level = algebra.apply("shr", scaled + rule.rounding, rule.shift)
    else:
        return None
    return cast(clip(level, target.level(form.low), target.level(form.high)), INT8)


def _add_layer(node: Map, uses: Uses) -> Add | None:
    """The sum of two whole tensors has kernels, and can be streamed with the layers around it."""
    target = per_tensor(node.body, "quantize")
    form = target and _linear(target.operand)
    if not (form and target and node.result.dtype == INT8 and (pair := _pair(form, target))):
        return None
    buffers = [term.buffer for term in form.terms if isinstance(term, Load) and term.offset == node.offset]
    if len(buffers) != 2 or not all(dims.equal(buffer.size, node.result.size) for buffer in buffers):
        return None
    shapes = [layer.result.shape for b in buffers if isinstance(layer := uses.producer.get(b), Layer)]
    if not shapes or any(isinstance(part, Guard | Size) for part in walk(node.body)):
        return None
    result, source, other = (View(buffer, shapes[0]) for buffer in (node.result.buffer, *buffers))
    return Add(result, source, target.level(form.low), target.level(form.high), other, *pair, origin=node.origin)
