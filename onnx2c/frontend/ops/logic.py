"""Comparisons, logic and bitwise operators."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from onnx2c.frontend.ops.common.precision import widen
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require
from onnx2c.frontend.trace.tensor import Tensor, elementwise
from onnx2c.ir.algebra import apply, select
from onnx2c.ir.scalar import Expr


def _binary(function: Callable[[Expr, Expr], Expr]) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: elementwise(function, a, b)


op("Equal")(_binary(Expr.eq))
op("Less")(_binary(operator.lt))
op("LessOrEqual")(_binary(operator.le))
op("Greater")(_binary(operator.gt))
op("GreaterOrEqual")(_binary(operator.ge))
op("And", "BitwiseAnd")(_binary(operator.and_))
op("Or", "BitwiseOr")(_binary(operator.or_))
op("Xor", "BitwiseXor")(_binary(operator.xor))


@op("Not", "BitwiseNot")
def invert(x: Tensor) -> Tensor:
    return x.map(operator.invert)


@op("BitShift")
def bit_shift(x: Tensor, count: Tensor, *, direction: str) -> Tensor:
    require(direction in ("LEFT", "RIGHT"), "its direction is neither LEFT nor RIGHT")
    return elementwise(lambda a, b: apply("shl" if direction == "LEFT" else "shr", a, b), x, count)


@op("Where")
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return elementwise(select, condition, x, y)


@op("IsNaN")
def is_nan(x: Tensor) -> Tensor:
    return x.map(lambda element: ~element.eq(element))


@op("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def element(e: Expr) -> Expr:
        return (widen(e).eq(-math.inf) & bool(detect_negative)) | (widen(e).eq(math.inf) & bool(detect_positive))

    return x.map(element)
