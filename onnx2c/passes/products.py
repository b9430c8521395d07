"""Find the matrix products of two activations among the Maps, and make layers of them.

This runs late, so a product has its roundings, and reads through the moves before and after it. No integer changes.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnx2c.ir import dims
from onnx2c.ir.dims import Binary, Dim, Index
from onnx2c.ir.dtypes import FLOAT, INT8, INT32
from onnx2c.ir.layers import MatMul, Requantization
from onnx2c.ir.layers.products import FEWEST_LINES, Matrices, Product
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Const, Expr, Load, Reduce, operands_of, walk
from onnx2c.ir.uses import symbols_in
from onnx2c.ir.views import Buffer, View, new_view

_MOST_DEPTH = 2048  # of a sum that is added in order, for its rounding in float


class _Sum(NamedTuple):
    """A sum of products of two loads, with their zero points."""

    along: Index
    factors: list[tuple[Load, int]]
    requantization: Requantization | None


def form_products(graph: Graph, step: int | None) -> Graph:
    """A layer of one row cannot pause, so a product of more than `step` multiply-adds stays a Map."""
    nodes: list[Node] = []
    for node in graph.nodes:
        lifted = _lifted(node, step or math.inf) if isinstance(node, Map) else []
        nodes += lifted or [node]
    return Graph(tuple(nodes), graph.results)


def flat(buffer: Buffer) -> View:
    return View(buffer, (1, 1, 1, buffer.size))


def steps_of(offset: Dim, indices: Sequence[Index]) -> tuple[int, dict[Index, int]] | None:
    """The start and the step of each index, if the offset is no more than those."""
    terms = dict(dims.terms(offset))
    start, steps = terms.pop((), 0), {index: terms.pop((index,), 0) for index in indices}
    return None if terms else (start, steps)


def _lifted(node: Map, most_macs: float) -> list[Node]:
    """A MatMul, and a Map for the rest of the body if there is any."""
    for part in walk(node.body):
        total = _as_sum(part) if part.dtype.itemsize <= node.result.dtype.itemsize else None
        if (
            not total
            or symbols_in(node)
            or dims.upper(node.result.size) < 2
            or part.variables != frozenset(node.indices)
        ):
            continue
        found = _as_product(node, total)
        if not found or found[0].macs > most_macs:
            continue
        product, left, right = found
        result = node.result if part is node.body else new_view(part.dtype, node.result.shape)
        low, high = (-128, 127) if part.dtype == INT8 else (-math.inf, math.inf)
        layer = MatMul(flat(result.buffer), flat(left), low, high, flat(right), product, origin=node.origin)
        rest = Rewriter(parts={part: Load(result.buffer, node.offset)}).expr(node.body)
        return [layer] if part is node.body else [layer, dataclasses.replace(node, body=rest)]
    return []


def _as_sum(expr: Expr) -> _Sum | None:
    total, rule = _requantized(expr) or (expr, None)
    if not isinstance(total, Reduce) or total.operation != "add" or len(total.indices) != 1:
        return None
    factors = [found for side in operands_of(total.body, "mul") if (found := _as_factor(side))]
    if len(factors) != 2 or any(load.dtype != (INT8 if rule else FLOAT) for load, _ in factors):
        return None
    return _Sum(total.indices[0], factors, rule) if expr.dtype == factors[0][0].dtype else None


def _requantized(expr: Expr) -> tuple[Expr, Requantization] | None:
    """The sum and the rule, in the form that `integer_maps.py` gives them."""
    constants: list[int] = []
    for operation in "cast", "saturate8", "shr", "plus_high32":
        if not (operands := operands_of(expr, operation)):
            return None
        expr = operands[0]
        constants += (int(operand.value) for operand in operands[1:] if isinstance(operand, Const))
    if len(constants) != 3:
        return None
    (shift, multiplier, rounding), (total, factor) = constants, _with_constant(expr, "mul") or (expr, 1)
    rule = Requantization(np.array([multiplier], INT32), shift, factor.bit_length() - 1, rounding >> shift)
    if not (shift > 0 and factor > 0 and rule.rounding == rounding and factor == 2**rule.left):
        return None
    if (capped := _with_constant(total, "min")) and (floored := _with_constant(capped[0], "max")):
        least, most = rule.apply(np.array([floored[1], capped[1]]), rule.multipliers)
        total = floored[0] if least <= -128 and most >= 127 else total  # a clamp that saturation makes idle
    return total, rule


def _with_constant(expr: Expr, operation: str) -> tuple[Expr, int] | None:
    operands = operands_of(expr, operation) if expr.dtype == INT32 else ()
    return (operands[0], int(operands[1].value)) if operands and isinstance(operands[1], Const) else None


def _as_factor(expr: Expr) -> tuple[Load, int] | None:
    if raised := _with_constant(expr, "add"):
        expr, zero_point = raised[0], -raised[1]
    else:
        expr, zero_point = _with_constant(expr, "sub") or (expr, 0)
    if expr.dtype == INT32 and (widened := operands_of(expr, "cast")):
        expr = widened[0]
    is_plain = isinstance(expr, Load) and expr.is_inside and isinstance(expr.buffer.size, int)
    return (expr, zero_point) if isinstance(expr, Load) and is_plain and -128 <= zero_point <= 127 else None


def _as_product(node: Map, total: _Sum) -> tuple[Product, Buffer, Buffer] | None:
    indices, offsets = _unmerged(node.indices, [node.offset, *(load.offset for load, _ in total.factors)])
    layouts = [found for offset in offsets if (found := steps_of(offset, [*indices, total.along]))]
    depth, rule = dims.upper(total.along.extent), total.requantization
    if len(layouts) != 3 or not 2 <= depth <= _MOST_DEPTH or (rule and 255 * 255 * depth << rule.left >= 2**31):
        return None
    *others, column = sorted(indices, key=lambda index: -layouts[0][1][index])
    order = -1 if layouts[1][1][column] else 1
    out, (left, right), (first, second) = layouts[0], layouts[1:][::order], total.factors[::order]
    rows = [index for index in others if not right[1][index]]
    if left[1][column] or not rows:
        return None
    row = max(reversed(rows), key=lambda index: dims.upper(index.extent))
    batch = [index for index in others if index is not row]

    def matrices(layout: tuple[int, dict[Index, int]], down: Index, across: Index) -> Matrices:
        start, steps = layout
        return Matrices(start, tuple(steps[index] for index in batch), steps[down], steps[across])

    product = Product(
        tuple(dims.upper(index.extent) for index in batch),
        dims.upper(row.extent),
        depth,
        dims.upper(column.extent),
        matrices(left, row, total.along),
        matrices(right, total.along, column),
        matrices(out, row, column),
        zero_points=(first[1], second[1]),
        requantization=rule,
    )
    return (product, first[0].buffer, second[0].buffer) if min(product.rows, product.columns) >= FEWEST_LINES else None


def _unmerged(indices: Sequence[Index], offsets: list[Dim]) -> tuple[list[Index], list[Dim]]:
    """Split each index that a Reshape has made of several, as the one that runs over the heads and their channels."""
    for atom in (atom for offset in offsets for monomial in dims.terms(offset) for atom in monomial):
        if isinstance(atom, Binary) and atom.operator in ("//", "%") and isinstance(size := atom.right, int):
            merged, kept = atom.left, [index for index in indices if index is not atom.left]
            if isinstance(merged, Index) and merged in indices and size > 1 and merged.extent % size == 0:
                outer, inner = Index(merged.extent // size), Index(size)
                split = Rewriter({merged: outer * size + inner})
                return _unmerged([*kept, outer, inner], [split.dim(offset) for offset in offsets])
    return list(indices), offsets
