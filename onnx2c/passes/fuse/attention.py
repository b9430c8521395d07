"""Join two products and the Softmax between them, so that only a few rows of scores exist at a time."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Index
from onnx2c.ir.dtypes import FLOAT, INT8
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import Attention, MatMul, Softmax
from onnx2c.ir.layers.products import Matrices, Product, Weighting
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.replaceable import reads_replaceable
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Expr, Load, Reduce, Select, operands_of
from onnx2c.ir.uses import Uses, symbols_in
from onnx2c.ir.views import Buffer, View, strides
from onnx2c.passes.fuse.products import flat, lifted, steps_of
from onnx2c.passes.patterns.affine import Affine, affine_form, is_constant
from onnx2c.passes.patterns.elementwise import follows


def form_attention(graph: Graph, step: int | None) -> Graph:
    """The nodes that it takes in are left unused. Where sizes vary, only here do products and Softmax become layers."""
    parts = {node: lifted(node, step) if symbols_in(node) else [node] for node in graph.nodes}
    uses = Uses(Graph(tuple(part for own in parts.values() for part in own), graph.results))
    joined: dict[Node, Node] = {}
    for node, *_ in parts.values():
        found = _starting_at(node, uses) if isinstance(node, MatMul) and node not in joined else None
        if found and found[1].macs <= (step or math.inf):
            joined[found[0]] = found[1]
    kept = ([joined[own[0]], *own[1:]] if own[0] in joined else [node] for node, own in parts.items())
    return Graph(tuple(node for own in kept for node in own), graph.results)


def _starting_at(first: MatMul, uses: Uses) -> tuple[MatMul, Attention] | None:
    """The second product, and what takes its place."""
    reader = uses.sole_reader(first.result.buffer)
    between = reader if isinstance(reader, Map) and follows(reader, first.result) else None
    reader = uses.sole_reader(between.result.buffer) if between else reader
    softmax = reader if isinstance(reader, Softmax) else _varying_softmax(reader, uses)
    if not softmax or softmax.source.shape[3] != first.product.columns:
        return None
    weights = _past_idle_select(softmax.result, uses).buffer
    second = uses.sole_reader(weights)
    if not isinstance(second, MatMul) or second.other.buffer is weights:
        return None
    mix = _in_order_of_left(second.product)
    scores, mix = _split_into(first.product, mix.batch), _split_into(mix, first.product.batch)
    if (mix.batch, mix.rows, mix.depth, mix.left) != (scores.batch, scores.rows, scores.columns, scores.out):
        return None
    plain = Attention(
        second.result,
        first.source,
        first.low,
        first.high,
        keys=first.other,
        values=second.other,
        mask=None,
        scores=scores,
        weighting=Weighting(softmax),
        mix=mix,
        varying=(*_formulas(scores), *_formulas(mix)),
        origin=first.origin,
    )
    layer = (_with_table if first.is_integer else _with_scale_and_mask)(plain, between, first) if between else plain
    has_kernel = layer and first.source.dtype == second.source.dtype and (not symbols_in(layer) or _may_vary(layer))
    return (second, layer) if layer and has_kernel else None


def _past_idle_select(weights: View, uses: Uses) -> View:
    """ONNX's Attention zeroes each row whose keys are all hidden. Most masks are known to leave no such row."""
    node = uses.sole_reader(weights.buffer)
    if not isinstance(node, Map) or not follows(node, weights) or not isinstance(choice := node.body, Select):
        return weights
    if (
        choice.otherwise is not Load(weights.buffer, node.offset)
        or not is_constant(choice.condition)
        or reads_replaceable(choice.condition)
        or symbols_in(node)
    ):
        return weights
    axes = [index for index in node.indices if index in choice.condition.variables]
    return weights if Evaluator().tabulate(axes, choice.condition).any() else node.result


def _varying_softmax(powers: Node | None, uses: Uses) -> Softmax | None:
    """The two Maps that a Softmax is when the length of its rows varies."""
    shares = uses.sole_reader(powers.result.buffer) if isinstance(powers, Map) else None
    if not (isinstance(powers, Map) and isinstance(shares, Map) and (exponent := operands_of(powers.body, "exp"))):
        return None
    scores = _row_against(powers, operands_of(exponent[0], "sub"), "max")
    if not scores or _row_against(shares, operands_of(shares.body, "div"), "add") is not powers.result.buffer:
        return None
    if shares.result.shape != powers.result.shape or shares.result.dtype != FLOAT:
        return None
    shape = 1, dims.product(powers.result.shape[:-1]), 1, powers.result.shape[-1]
    return Softmax(View(shares.result.buffer, shape), View(scores, shape), -math.inf, math.inf, origin=shares.origin)


def _row_against(node: Map, operands: Sequence[Expr], operation: str) -> Buffer | None:
    """The tensor, if the operands are its element at the Map's position and this reduction of that element's row."""
    if len(operands) != 2 or not isinstance(element := operands[0], Load) or not isinstance(row := operands[1], Reduce):
        return None
    if row.operation != operation or [index.extent for index in row.indices] != [node.result.shape[-1]]:
        return None
    along_row = Load(element.buffer, node.offset - node.position[-1] + row.indices[0])
    return element.buffer if element.offset == node.offset and row.body is along_row else None


def _formulas(product: Product[Dim]) -> list[Dim]:
    found = [*product.batch, product.rows, product.depth, product.columns]
    for matrices in product.left, product.right, product.out:
        found += matrices.start, *matrices.batch_steps, matrices.row_step, matrices.column_step
    return [dim for dim in found if not isinstance(dim, int)]


def _may_vary(layer: Attention) -> bool:
    scores, mix = layer.scores, layer.mix
    outer = scores.left, scores.right, mix.right, mix.out
    fixed = [scores.depth, mix.columns, *(step for each in outer for step in (each.row_step, each.column_step))]
    is_plain = not layer.is_integer and not layer.mask and mix.right.column_step == 1
    return bool(layer.varying) and is_plain and all(isinstance(dim, int) for dim in fixed)


def _in_order_of_left(product: Product[Dim]) -> Product[Dim]:
    """With the axes of its batch from the slowest to the fastest in its left factor."""
    order = np.argsort([-dims.upper(step) for step in product.left.batch_steps])
    return _with_batch(product, [(product.batch[axis], axis, 1) for axis in order])


def _split_into(product: Product[Dim], finer: Sequence[Dim]) -> Product[Dim]:
    """With these axes, if each of its own is a run of them. Heads that share values come in groups, for one."""
    axes: list[tuple[Dim, int, Dim]] = []
    for axis, extent in enumerate(product.batch):
        rest = finer[len(axes) :]
        run = next((rest[:end] for end in range(1, len(rest) + 1) if dims.product(rest[:end]) == extent), None)
        if run is None:
            return product
        axes += ((part, axis, stride) for part, stride in zip(run, strides(run), strict=True))
    return _with_batch(product, axes)


def _with_batch(product: Product[Dim], axes: Sequence[tuple[Dim, int, Dim]]) -> Product[Dim]:
    """Each new axis is its extent, the old axis that it moves along, and how far."""
    left, right, out = (
        dataclasses.replace(matrices, batch_steps=tuple(matrices.batch_steps[old] * far for _, old, far in axes))
        for matrices in (product.left, product.right, product.out)
    )
    return dataclasses.replace(product, batch=tuple(extent for extent, _, _ in axes), left=left, right=right, out=out)


def _with_table(layer: Attention, between: Map, first: MatMul) -> Attention | None:
    index, score = Index(256), Load(first.result.buffer, between.offset)
    body = Rewriter(parts={score: algebra.lift(index - 128, INT8)}).expr(between.body)
    if body.dtype != INT8 or not (body.variables <= {index} and is_constant(body)):
        return None
    table = Evaluator().tabulate([index], body)
    return dataclasses.replace(layer, weighting=dataclasses.replace(layer.weighting, table=table))


def _with_scale_and_mask(layer: Attention, between: Map, first: MatMul) -> Attention | None:
    scores = layer.scores
    indices = [Index(extent) for extent in (*scores.batch, scores.rows, scores.columns)]
    out_steps = *scores.out.batch_steps, scores.out.row_step, 1
    body = between.at_offset(dims.total(index * step for index, step in zip(indices, out_steps, strict=True)))
    form = affine_form(body, lambda part: Affine.of(part) if isinstance(part, Load) and part.dtype == FLOAT else None)
    if not form or form.is_clamped or not form.offset.is_zero:
        return None
    if not all(0 < abs(scale.value) < 2**64 for scale in form.scales.values()):
        return None
    masks = [term for term in form.scales if isinstance(term, Load) and term.buffer is not first.result.buffer]
    if len(masks) > 1 or len(form.scales) != len(masks) + 1:
        return None
    scale = next(factor for term, factor in form.scales.items() if term not in masks)
    if scale.is_known:  # a product's scale is written into its code
        layer = dataclasses.replace(layer, scores=dataclasses.replace(scores, scale=float(scale.value)))
    else:
        layer = dataclasses.replace(layer, weighting=dataclasses.replace(layer.weighting, scale=float(scale.value)))
    if not masks:
        return layer
    if not (layout := steps_of(masks[0].offset, indices)):
        return None
    *batch_steps, row_step, column_step = layout[1].values()
    mask = Matrices(layout[0], tuple(batch_steps), row_step, column_step)
    if dims.variables(masks[0].offset) - set(indices):
        return None
    weighting = dataclasses.replace(layer.weighting, mask=mask, mask_scale=float(form.scales[masks[0]].value))
    return dataclasses.replace(layer, mask=flat(masks[0].buffer), weighting=weighting)
