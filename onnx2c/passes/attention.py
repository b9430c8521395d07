"""Join two products and the Softmax between them, so that only a few rows of scores exist at a time."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Index
from onnx2c.ir.dtypes import FLOAT, INT8
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import Attention, MatMul, Softmax
from onnx2c.ir.layers.products import Matrices, Product, Weighting
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Guard, Load, walk
from onnx2c.ir.uses import Uses
from onnx2c.passes.affine import Affine, affine_form
from onnx2c.passes.elementwise import follows
from onnx2c.passes.products import flat, steps_of


def form_attention(graph: Graph, step: int | None) -> Graph:
    """The nodes that it takes in are left unused."""
    uses = Uses(graph)
    joined: dict[Node, Node] = {}
    for node in graph.nodes:
        found = _starting_at(node, uses) if isinstance(node, MatMul) and node not in joined else None
        if found and found[1].macs <= (step or math.inf):
            joined[found[0]] = found[1]
    return Graph(tuple(joined.get(node, node) for node in graph.nodes), graph.results)


def _starting_at(first: MatMul, uses: Uses) -> tuple[MatMul, Attention] | None:
    """The second product, and what takes its place."""
    reader = uses.sole_reader(first.result.buffer)
    between = reader if isinstance(reader, Map) and follows(reader, first.result) else None
    softmax = uses.sole_reader(between.result.buffer) if between else reader
    if not isinstance(softmax, Softmax) or softmax.channels != first.product.columns:
        return None
    second = uses.sole_reader(softmax.result.buffer)
    if not isinstance(second, MatMul) or second.other.buffer is softmax.result.buffer:
        return None
    scores, mix = first.product, _in_order_of_left(second.product)
    if (mix.batch, mix.rows, mix.depth, mix.left) != (scores.batch, scores.rows, scores.columns, scores.out):
        return None
    operands = first.other, second.other, None
    layer: Attention | None = Attention(
        second.result,
        first.source,
        first.low,
        first.high,
        *operands,
        scores,
        Weighting(softmax),
        mix,
        origin=first.origin,
    )
    if layer and between:
        layer = (_with_table if first.is_integer else _with_scale_and_mask)(layer, between, first)
    return (second, layer) if layer and first.source.dtype == second.source.dtype else None


def _in_order_of_left(product: Product) -> Product:
    """With the axes of its batch from the slowest to the fastest in its left factor."""
    order = np.argsort(np.negative(product.left.batch_steps))
    left, right, out = (
        matrices._replace(batch_steps=tuple(matrices.batch_steps[axis] for axis in order))
        for matrices in (product.left, product.right, product.out)
    )
    return dataclasses.replace(product, batch=tuple(product.batch[a] for a in order), left=left, right=right, out=out)


def _with_table(layer: Attention, between: Map, first: MatMul) -> Attention | None:
    index, score = Index(256), Load(first.result.buffer, between.offset)
    body = Rewriter(parts={score: algebra.lift(index - 128, INT8)}).expr(between.body)
    is_known = body.variables <= {index} and all(buffer.data is not None for buffer in body.buffers)
    if body.dtype != INT8 or not is_known or any(isinstance(part, Guard) for part in walk(body)):
        return None
    table = Evaluator().tabulate([index], body)
    return dataclasses.replace(layer, weighting=dataclasses.replace(layer.weighting, table=table))


def _with_scale_and_mask(layer: Attention, between: Map, first: MatMul) -> Attention | None:
    scores = layer.scores
    indices = [Index(extent) for extent in (*scores.batch, scores.rows, scores.columns)]
    out_steps = *scores.out.batch_steps, scores.out.row_step, 1
    body = between.at_offset(dims.total(index * step for index, step in zip(indices, out_steps, strict=True)))
    form = affine_form(body, lambda part: Affine.of(part) if isinstance(part, Load) and part.dtype == FLOAT else None)
    if not form or form.is_clamped or form.offset or not all(0 < abs(s) < 2**64 for s in form.scales.values()):
        return None
    masks = [term for term in form.scales if isinstance(term, Load) and term.buffer is not first.result.buffer]
    if len(masks) > 1 or len(form.scales) != len(masks) + 1:
        return None
    scale = next(float(factor) for term, factor in form.scales.items() if term not in masks)
    layer = dataclasses.replace(layer, scores=dataclasses.replace(scores, scale=scale))
    if not masks:
        return layer
    if not isinstance(masks[0].buffer.size, int) or not (layout := steps_of(masks[0].offset, indices)):
        return None
    *batch_steps, row_step, column_step = layout[1].values()
    mask = Matrices(layout[0], tuple(batch_steps), row_step, column_step)
    weighting = dataclasses.replace(layer.weighting, mask=mask, mask_scale=float(form.scales[masks[0]]))
    return dataclasses.replace(layer, mask=flat(masks[0].buffer), weighting=weighting)
