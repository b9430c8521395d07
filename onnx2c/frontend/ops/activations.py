"""Activation functions. Clip and Relu are a plain min and max of the element, which layers can take over."""

from __future__ import annotations

import math

from onnx2c.frontend.ops.arithmetic import real_map
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require
from onnx2c.frontend.trace.tensor import Tensor, elementwise
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, maximum, minimum, select
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.scalar import Expr

_FLOAT_MAX = 3.4028234663852886e38


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return x.map(lambda element: maximum(element, 0))


@op("Clip")
def clip_by_attributes(x: Tensor, *, min: float = -_FLOAT_MAX, max: float = _FLOAT_MAX) -> Tensor:
    return x.map(lambda element: algebra.clip(element, min, max))


@op("Clip", since=11)
def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    def element(e: Expr) -> Expr:
        e = e if low is None else maximum(e, low.item())
        return e if high is None else minimum(e, high.item())

    return x.map(element)


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return real_map(x, lambda e: select(e < 0, e * alpha, e))


@op("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return elementwise(lambda e, alpha: select(e < 0, e * alpha, e), x, slope)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return real_map(x, lambda e: select(e > alpha, e, 0))


@op("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return real_map(x, lambda e: select(e < 0, apply("expm1", e) * alpha, e))


@op("Selu")
def selu(x: Tensor, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Tensor:
    return real_map(x, lambda e: select(e > 0, e, apply("expm1", e) * alpha) * gamma)


@op("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return real_map(x, lambda e: select(e > 0, e, apply("expm1", e / alpha) * alpha))


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return real_map(x, lambda e: algebra.clip(e * alpha + beta, 0, 1))


@op("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return real_map(x, lambda e: e * algebra.clip(e * (1 / 6) + 0.5, 0, 1))


@op("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return real_map(x, lambda e: e * apply("sigmoid", e * alpha))


def soft_plus(x: Expr) -> Expr:
    """log(1 + exp(x)), in a form that does not overflow."""
    odds = apply("exp", -abs(x))
    if x.dtype != FLOAT:
        return maximum(x, 0) + apply("log1p", odds)
    # `log` has a fast form, and `log1p` has none. What the sum lost comes back, times nearly its reciprocal.
    total = 1 + odds
    return maximum(x, 0) + (apply("log", total) + (odds - (total - 1)) * (2 - total))


@op("Softplus")
def softplus(x: Tensor) -> Tensor:
    return real_map(x, soft_plus)


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    return real_map(x, lambda e: e / (abs(e) + 1))


@op("Mish")
def mish(x: Tensor) -> Tensor:
    return real_map(x, lambda e: e * apply("tanh", soft_plus(e)))


@op("Gelu")
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    require(approximate in ("none", "tanh"), "its approximate is neither 'none' nor 'tanh'")
    if approximate == "tanh":
        return real_map(x, lambda e: e * 0.5 * (apply("tanh", (e + e * e * e * 0.044715) * math.sqrt(2 / math.pi)) + 1))
    return real_map(x, lambda e: e * 0.5 * (apply("erf", e * math.sqrt(0.5)) + 1))


@op("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return real_map(x, lambda e: select(e < -lambd, e + bias, select(e > lambd, e - bias, 0)))
