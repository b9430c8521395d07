"""Elementwise arithmetic."""

from __future__ import annotations

import operator

from onnx2c.frontend.registry import op
from onnx2c.frontend.tensor import Tensor
from onnx2c.ir import algebra

op("Add")(operator.add)
op("Sub")(operator.sub)
op("Mul")(operator.mul)
op("Div")(operator.truediv)


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return x.map(lambda element: algebra.maximum(element, 0))
