"""Fold what follows a layer into it: a bias or a batch normalisation into a Conv's weights, and a clamp into any."""

from __future__ import annotations

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, FLOAT, Array
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import Add, Conv, Layer, Pool
from onnx2c.ir.nodes import Graph, Map, Node, positions
from onnx2c.ir.scalar import Apply, Expr, Guard, walk
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import View, flatten
from onnx2c.passes.elementwise import element_of, follows, line_after


class _Epilogue(NamedTuple):
    """`clamp(x * scale + offset, low, high)`, with a scale and an offset for each channel."""

    scale: Array
    offset: Array
    low: float
    high: float


def fold_epilogues(graph: Graph) -> Graph:
    uses = Uses(graph)
    absorbed: set[Node] = set()
    nodes = []
    for node in graph.nodes:
        while isinstance(node, Conv | Add) or (isinstance(node, Pool) and node.is_mean):
            reader = uses.sole_reader(node.result.buffer)
            if not isinstance(reader, Map) or not follows(reader, node.result) or not (folded := _folded(node, reader)):
                break
            node = folded
            absorbed.add(reader)
        if node not in absorbed:
            nodes.append(node)
    return Graph(tuple(nodes), graph.results)


def _folded(layer: Conv | Add | Pool, reader: Map) -> Layer | None:
    if (
        any(b.data is None and b is not layer.result.buffer for b in reader.body.buffers)
        or reader.result.dtype != layer.result.dtype
    ):
        return None
    position = positions(layer.result.shape)
    start = _Epilogue(np.ones(layer.out_channels), np.zeros(layer.out_channels), layer.low, layer.high)
    body = reader.at_offset(flatten(position, layer.result.shape))
    with np.errstate(all="ignore"):
        epilogue = _parsed(body, element_of(layer.result, position), position[-1], start)
        if epilogue is None or epilogue.low > epilogue.high:
            return None
        result = View(reader.result.buffer, layer.result.shape)
        clamped = dataclasses.replace(layer, result=result, low=epilogue.low, high=epilogue.high)
        if np.all(epilogue.scale == 1) and not np.any(epilogue.offset):
            return clamped
        if not isinstance(clamped, Conv) or layer.is_integer:
            return None
        changed = {"bias": (clamped.bias * epilogue.scale + epilogue.offset).astype(FLOAT)}
        if clamped.scales is None:
            changed["weights"] = (clamped.weights * epilogue.scale[:, None, None, None]).astype(FLOAT)
        else:
            changed["scales"] = (clamped.scales * epilogue.scale).astype(FLOAT)
    # An infinity in the weights would make NaNs where the model has none.
    is_finite = all(np.all(np.isfinite(array)) for array in changed.values())
    return dataclasses.replace(clamped, **changed) if is_finite else None


def _parsed(expr: Expr, element: Expr, channel: Dim, start: _Epilogue) -> _Epilogue | None:
    if expr is element:
        return start
    if not isinstance(expr, Apply) or len(expr.operands) != 2:
        return None
    is_first = element.buffers <= expr.operands[0].buffers
    inner, other = expr.operands if is_first else expr.operands[::-1]
    is_known = other.variables <= {channel} and all(buffer.data is not None for buffer in other.buffers)
    if not is_known or any(isinstance(part, Guard) for part in walk(other)):
        return None
    so_far = _parsed(inner, element, channel, start)
    if so_far is None:
        return None
    scale, offset, low, high = so_far
    values = Evaluator().tabulate([channel], other).astype(DOUBLE)
    if expr.operation in ("min", "max") and np.all(values == values[0]):
        bound = float(values[0])
        return (
            so_far._replace(low=max(low, bound)) if expr.operation == "max" else so_far._replace(high=min(high, bound))
        )
    if (low, high) != (-math.inf, math.inf):
        return None
    line = line_after(expr.operation, scale, offset, values, is_first=is_first)
    return _Epilogue(*line, low, high) if line else None
