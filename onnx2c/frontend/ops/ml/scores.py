"""What the classifiers and regressors share: their input rows, labels and post-transforms."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.common.extremes import first_largest
from onnx2c.frontend.ops.softmax import softmax
from onnx2c.frontend.trace.sizes import require
from onnx2c.frontend.trace.tensor import Tensor, build, constant, elementwise, reduce_axes
from onnx2c.ir.algebra import apply, select
from onnx2c.ir.dtypes import INT64, STRING
from onnx2c.ir.scalar import Expr

ML = "ai.onnx.ml"
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")


def as_rows(x: Tensor) -> Tensor:
    require(x.rank in (1, 2), f"its input has rank {x.rank}, but must be one row of features or several")
    return x.reshape([1, *x.shape][-2:])


def labels_of(numbers: Sequence[int], names: Sequence[str]) -> Tensor:
    require(bool(numbers) != bool(names), "it needs either integer or string labels")
    return constant(names, STRING) if names else constant(numbers, INT64)


def best_label(scores: Tensor, labels: Tensor) -> Tensor:
    best = first_largest(scores)
    return build(scores.shape[:1], lambda row: labels[best(row)])


def label_above(score: Tensor, threshold: float, labels: Tensor) -> Tensor:
    """The second of two labels where the score is above the threshold."""
    return build(score.shape[:1], lambda row: select(score.flat(row) > threshold, labels[1], labels[0]))


def with_opposite(score: Tensor, total: int) -> Tensor:
    """Two columns that add up to `total`, with the score as the second."""
    return build([score.shape[0], 2], lambda row, k: select(apply("eq", k, 0), total - score[row, 0], score[row, 0]))


def transformed(scores: Tensor, transform: str) -> Tensor:
    one_of(transform, TRANSFORMS, "post_transform")
    if transform == "SOFTMAX":
        return softmax(scores)
    if transform == "SOFTMAX_ZERO":
        top = reduce_axes("max", scores, [1])
        powers = elementwise(lambda e, t: select(abs(e) > 1e-7, apply("exp", e - t), e * apply("exp", -t)), scores, top)
        return powers / reduce_axes("add", powers, [1])
    if transform == "LOGISTIC":
        return scores.map(lambda e: apply("sigmoid", e))
    return scores.map(_probit) if transform == "PROBIT" else scores


def regression(scores: Tensor, transform: str) -> Tensor:
    """Runtimes disagree on whether a lone score is transformed, so that is refused."""
    is_agreed = scores.shape[1] != 1 or transform in ("NONE", "PROBIT")
    require(is_agreed, "its post_transform of one score is ambiguous: make it a node of its own")
    return transformed(scores, transform)


def _probit(p: Expr) -> Expr:
    """By Winitzki's approximation of the inverse of erf, as ONNX Runtime has it."""
    x, a = 2 * p - 1, 0.147
    log = apply("log", (1 - x) * (1 + x))
    centre = 2 / (math.pi * a) + log / 2
    magnitude = apply("sqrt", apply("sqrt", centre * centre - log / a) - centre) * math.sqrt(2)
    return select(x < 0, -magnitude, magnitude)
