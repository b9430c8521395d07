"""Take the floats out of Maps that run from integers to integers.

A function of one 8-bit value becomes a table. A sum of two or its square, a product of two, or a scaled sum becomes
fixed point, and so does any weighted sum of wider integers.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, clip
from onnx2c.ir.dtypes import INT8, INT16, INT32, UINT16, bits, is_float
from onnx2c.ir.layers import Add, Layer
from onnx2c.ir.nodes import Graph, Map, Node, Origin
from onnx2c.ir.ranges import value_range
from onnx2c.ir.replaceable import reads_replaceable, replaceable, value_of
from onnx2c.ir.scalar import Apply, Expr, Guard, Load, Reduce, Select, Size, operands_of, walk
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import View
from onnx2c.passes.integer.channel_scales import scaled_by_channel
from onnx2c.passes.integer.fixed_point import Quantized, per_tensor, requantization, sum_of_two, with_late_clamp
from onnx2c.passes.integer.linear_forms import linear_form
from onnx2c.passes.integer.replaceable_sums import byte_factors, in_steps, replaceable_sum, sum_of_bytes
from onnx2c.passes.integer.tables import as_table
from onnx2c.passes.integer.weighted_sums import weighted_sum
from onnx2c.passes.integer.wide_sums import wide_sum
from onnx2c.passes.patterns.affine import Affine


def make_integer_maps(graph: Graph) -> Graph:
    uses = Uses(graph)
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node, Map) and operands_of(node.body, "quantize"):
            node = _add_layer(node, uses) or dataclasses.replace(node, body=_in_integers(node.body, node.origin))
            uses.producer[node.results[0].buffer] = node
        nodes.append(node)
    return Graph(tuple(nodes), graph.results)


def _in_integers(expr: Expr, origin: Origin) -> Expr:
    if not (operands := operands_of(expr, "quantize")):
        return expr
    if (level := value_of(expr)) is not None:
        return replaceable(level, expr.dtype)
    if (table := as_table(expr)) is not None:
        return table
    if isinstance(choice := operands[0], Select):  # a Concat, a Pad or a PRelu
        sides = (
            _in_integers(algebra.quantize(side, *operands[1:]), origin) for side in (choice.then, choice.otherwise)
        )
        looked_up = as_table(choice.condition) if any(is_float(part.dtype) for part in walk(choice.condition)) else None
        return algebra.select(choice.condition if looked_up is None else looked_up, *sides)
    target = per_tensor(expr, "quantize")
    if target is None or expr.dtype not in (INT8, INT16, UINT16):
        return expr
    as_extreme, as_square = partial(_as_extreme, origin=origin), partial(_as_square, origin=origin)
    ways: list[Callable[[Quantized], Expr | None]]
    if reads_replaceable(expr):
        ways = [partial(replaceable_sum, origin=origin), as_extreme]
        ways += (weighted_sum, as_square) if expr.dtype == INT8 else ()
    elif expr.dtype == INT8:
        ways = [_as_linear, as_extreme, scaled_by_channel, weighted_sum, as_square, wide_sum]
    else:
        ways = [wide_sum, _as_linear, as_extreme]
    return next((fixed for way in ways if (fixed := way(target)) is not None), expr)


def _as_extreme(target: Quantized, origin: Origin) -> Expr | None:
    """Rounding keeps the order, so the greatest of several values may be chosen after it."""
    real = target.operand
    if not isinstance(real, Apply | Reduce) or real.operation not in ("min", "max"):
        return None
    sides = real.operands if isinstance(real, Apply) else (real.body,)
    levels = [_in_integers(algebra.quantize(side, *target.as_operands), origin) for side in sides]
    if any(is_float(part.dtype) for part in walk(*levels)):
        return None
    if isinstance(real, Reduce):
        return algebra.reduction(real.operation, real.indices, levels[0])
    return algebra.apply(real.operation, *levels)


def _pair(form: Affine, target: Quantized) -> tuple[tuple[int, int], int, int] | None:
    steps = form.times(1 / target.scale)
    ratios = tuple(map(float, steps.scales.values()))
    if (
        len(ratios) != 2
        or any(term.dtype != INT8 for term in form.scales)
        or not math.isfinite(sum(ratios) + steps.offset)
    ):
        return None
    return sum_of_two((ratios[0], ratios[1]), float(steps.offset) + target.zero_point)


def _as_square(target: Quantized, origin: Origin) -> Expr | None:
    """Of a sum or a difference, as a variance takes. Its root is kept to a 256th, so it errs by a 16th of a step."""
    factors = operands_of(target.operand, "mul")
    form = linear_form(factors[0]) if factors and factors[0] is factors[1] else None
    if not form or form.is_clamped or [term.dtype for term in form.scales] != [INT8, INT8]:
        return None
    of_root = Quantized(factors[0], target.scale**0.5 / 256, 0)
    if form.is_replaceable or target.parameters:
        root = sum_of_bytes(*in_steps(form, of_root, origin), 0, origin)
    elif pair := _pair(form, of_root):
        first, second = (cast(term, INT32) for term in form.scales)
        root = algebra.apply("shr", first * pair[0][0] + second * pair[0][1] + pair[1], pair[2])
    else:
        return None
    root = clip(root, -(2**13), 2**13 - 1)  # beyond this it saturates anyway
    level = algebra.apply("shr", root * root + (2 * target.wide_zero_point + 1) * 2**15, 16)
    return cast(algebra.apply("saturate8", level), INT8)


def _as_linear(target: Quantized) -> Expr | None:
    """A sum of two int8 values, or one integer that is scaled."""
    if not (form := linear_form(target.operand)):
        return None
    terms = [cast(term, INT32) for term in form.scales]
    if pair := _pair(form, target):
        level = algebra.apply("shr", terms[0] * pair[0][0] + terms[1] * pair[0][1] + pair[1], pair[2])
    elif len(terms) == 1 and 2**-20 < (ratio := float(*form.scales.values()) / target.scale) < 2**8:
        bias = float(form.offset) / target.scale / ratio
        reach = math.ceil(2 ** bits(target.dtype) / ratio)  # a sum beyond this saturates anyway
        rule = requantization(np.array([ratio]), target.zero_point, reach)
        is_truncated = any(operands_of(part, "div") for part in walk(terms[0]))
        if is_truncated and ratio > 1 / 16:
            return None
        if not rule or not abs(bias) < 2**29 or abs(bias - round(bias)) * ratio > 0.125:
            return None
        total = terms[0]
        if (max(map(abs, value_range(total))) + abs(round(bias))) << rule.left >= 2**31:
            total = clip(total, -reach - round(bias), reach - round(bias))
        total += round(bias)
        scaled = algebra.apply("plus_high32", total * 2**rule.left, int(rule.multipliers[0]), rule.rounding)
        level = algebra.apply("shr", scaled, rule.shift)
    else:
        return None
    low, high = target.level(form.low), target.level(form.high)
    if target.dtype != INT8:
        return cast(clip(level, low, high), target.dtype)
    return clip(cast(algebra.apply("saturate8", level), INT8), low, high)


def _add_layer(node: Map, uses: Uses) -> Add | None:
    """The sum of two whole tensors has kernels, and can be streamed with the layers around it."""
    target = per_tensor(node.body, "quantize")
    form = target and linear_form(target.operand)
    if not (form and target and node.result.dtype == INT8 and [term.dtype for term in form.scales] == [INT8, INT8]):
        return None
    buffers = [term.buffer for term in form.scales if isinstance(term, Load) and term.offset == node.offset]
    if len(buffers) != 2 or not all(dims.equal(buffer.size, node.result.size) for buffer in buffers):
        return None
    shapes = [layer.result.shape for b in buffers if isinstance(layer := uses.producer.get(b), Layer)]
    if not shapes or any(isinstance(part, Guard | Size) for part in walk(node.body)):
        return None
    result, source, other = (View(buffer, shapes[0]) for buffer in (node.result.buffer, *buffers))
    add = partial(Add, result, source, target.level(form.low), target.level(form.high), other, origin=node.origin)
    if not reads_replaceable(node.body):
        return add(*pair) if (pair := _pair(form, target)) else None
    ratios, offset = in_steps(form, target, node.origin)
    (first, second), bias, shift = byte_factors(list(ratios.values()), offset, node.origin)
    return with_late_clamp(add((int(first), int(second)), int(bias), shift, is_replaceable=True))
