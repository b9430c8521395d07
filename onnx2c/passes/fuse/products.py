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
from onnx2c.ir.replaceable import reads_replaceable, value_of
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Expr, Load, Reduce, Select, operands_of, walk
from onnx2c.ir.uses import symbols_in
from onnx2c.ir.views import Buffer, View, new_view
from onnx2c.limits import MOST_LAYER_EXTENT

_MOST_DEPTH = 2048  # of a sum that is added in order, for its rounding in float
_Layout = tuple[Dim, dict[Index, Dim]]


class _Sum(NamedTuple):
    """A sum of products of two loads, with their zero points."""

    along: Index
    factors: list[tuple[Load, int]]
    requantization: Requantization | None


def form_products(graph: Graph, step: int | None) -> Graph:
    """A layer of one row cannot pause, so a product of more than `step` multiply-adds stays a Map."""
    nodes = (part for node in graph.nodes for part in ([node] if symbols_in(node) else lifted(node, step)))
    return Graph(tuple(nodes), graph.results)


def flat(buffer: Buffer) -> View:
    return View(buffer, (1, 1, 1, buffer.size) if isinstance(buffer.size, int) else (1, 1, buffer.size, 1))


def steps_of(offset: Dim, indices: Sequence[Index]) -> _Layout | None:
    """The start and the step of each index, if the offset is no more than those."""
    steps = {index: dims.coefficient_of(offset, index) for index in indices}
    start = offset - dims.total(index * step for index, step in steps.items())
    rest = (variable for dim in (start, *steps.values()) for variable in dims.variables(dim))
    return None if dims.is_opaque(offset) or any(isinstance(each, Index) for each in rest) else (start, steps)


def lifted(node: Node, step: int | None) -> list[Node]:
    """A MatMul, and a Map for the rest of the body if there is any. Or else the node as it is."""
    if not isinstance(node, Map) or dims.upper(node.result.size) < 2:
        return [node]
    for part in walk(node.body):
        total = _as_sum(part) if part.dtype.itemsize <= node.result.dtype.itemsize else None
        is_each_element = total and {each for each in part.variables if isinstance(each, Index)} == set(node.indices)
        found = _as_product(node, total) if total and is_each_element else None
        if not found or found[0].macs > (step or math.inf):
            continue
        product, left, right = dataclasses.replace(found[0], is_replaceable=reads_replaceable(part)), *found[1:]
        result = node.result if part is node.body else new_view(part.dtype, node.result.shape)
        low, high = (-128, 127) if part.dtype == INT8 else (-math.inf, math.inf)
        layer = MatMul(flat(result.buffer), flat(left), low, high, flat(right), product, origin=node.origin)
        if any(dims.upper(view.shape[2]) > MOST_LAYER_EXTENT for view in (layer.result, layer.source, layer.other)):
            continue
        rest = Rewriter(parts={part: Load(result.buffer, node.offset)}).expr(node.body)
        return [layer] if part is node.body else [layer, dataclasses.replace(node, body=rest)]
    return [node]


def _as_sum(expr: Expr) -> _Sum | None:
    total, rule = _requantized(expr) or (expr, None)
    if not isinstance(total, Reduce) or total.operation != "add" or len(total.indices) != 1:
        return None
    factors = [found for side in operands_of(total.body, "mul") if (found := _as_factor(side))]
    if len(factors) != 2 or any(load.dtype != (INT8 if rule else FLOAT) for load, _ in factors):
        return None
    return _Sum(total.indices[0], factors, rule) if expr.dtype == factors[0][0].dtype else None


def _requantized(expr: Expr) -> tuple[Expr, Requantization] | None:
    """The sum and the rule, in the form that the solver gives them."""
    constants: list[int] = []
    for operation in "cast", "saturate8", "shr", "plus_high32":
        if not (operands := operands_of(expr, operation)):
            return None
        expr = operands[0]
        constants += (int(value) for value in map(value_of, operands[1:]) if value is not None)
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
    return (operands[0], int(value)) if operands and (value := value_of(operands[1])) is not None else None


def _as_factor(expr: Expr) -> tuple[Load, int] | None:
    if raised := _with_constant(expr, "add"):
        expr, zero_point = raised[0], -raised[1]
    else:
        expr, zero_point = _with_constant(expr, "sub") or (expr, 0)
    if expr.dtype == INT32 and (widened := operands_of(expr, "cast")):
        expr = widened[0]
    return (expr, zero_point) if isinstance(expr, Load) and -128 <= zero_point <= 127 else None


def _as_product(node: Map, total: _Sum) -> tuple[Product[Dim], Buffer, Buffer] | None:
    is_conditional = any(isinstance(part, Select) for part in walk(node.body))
    if is_conditional and not all(load.is_inside for load, _ in total.factors):  # a layer reads for every position
        return None
    indices, offsets = _unmerged(node.indices, [node.offset, *(load.offset for load, _ in total.factors)])
    layouts = [found for offset in offsets if (found := steps_of(offset, [*indices, total.along]))]
    depth, rule = dims.upper(total.along.extent), total.requantization
    if len(layouts) != 3 or not 2 <= depth <= _MOST_DEPTH or (rule and 255 * 255 * depth << rule.left >= 2**31):
        return None
    *others, column = sorted(indices, key=lambda index: -dims.upper(layouts[0][1][index]))
    order = 1 if layouts[1][1][column] == 0 else -1
    out, (left, right), (first, second) = layouts[0], layouts[1:][::order], total.factors[::order]
    rows = [index for index in others if right[1][index] == 0]
    if left[1][column] != 0 or out[1][column] != 1 or not rows:
        return None
    row = max(reversed(rows), key=lambda index: dims.upper(index.extent))
    batch = [index for index in others if index is not row]
    if min(dims.upper(row.extent), dims.upper(column.extent)) < FEWEST_LINES:
        return None

    def matrices(layout: _Layout, down: Index, across: Index) -> Matrices[Dim]:
        start, steps = layout
        return Matrices(start, tuple(steps[index] for index in batch), steps[down], steps[across])

    product = Product(
        tuple(index.extent for index in batch),
        row.extent,
        total.along.extent,
        column.extent,
        matrices(left, row, total.along),
        matrices(right, total.along, column),
        matrices(out, row, column),
        zero_points=(first[1], second[1]),
        requantization=rule,
    )
    return product, first[0].buffer, second[0].buffer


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
