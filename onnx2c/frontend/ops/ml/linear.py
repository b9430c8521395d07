"""Linear models."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.frontend.ops.convolution import add_bias
from onnx2c.frontend.ops.matrix import matmul
from onnx2c.frontend.ops.ml.scores import (
    ML,
    as_rows,
    best_label,
    label_above,
    labels_of,
    regression,
    transformed,
    with_opposite,
)
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same
from onnx2c.frontend.trace.tensor import Tensor, trained
from onnx2c.ir.dtypes import FLOAT


def affine(x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int) -> Tensor:
    require(count > 0 and len(coefficients) % count == 0, f"its coefficients do not form {count} rows")
    y = matmul(as_rows(x).cast(FLOAT), trained(np.reshape(coefficients, [count, -1]).T, FLOAT))
    return add_bias(y, trained(intercepts, FLOAT) if intercepts else None)


@op("LinearRegressor", domain=ML)
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: str = "NONE",
    targets: int = 1,
) -> Tensor:
    """With one target, `post_transform` must be NONE or PROBIT."""
    return regression(affine(x, coefficients, intercepts, targets), post_transform)


@op("LinearClassifier", domain=ML)
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Sequence[float] = (),
    multi_class: int = 0,  # says how it was trained, and changes nothing
    post_transform: str = "NONE",
) -> tuple[Tensor, Tensor]:
    """With one row of coefficients, `post_transform` must be NONE."""
    labels = labels_of(classlabels_ints, classlabels_strings)
    scores = affine(x, coefficients, intercepts, len(intercepts or classlabels_ints or classlabels_strings))
    if scores.shape[1] == 1 and labels.size == 2:
        require(post_transform == "NONE", "its post_transform of one score is ambiguous: make it a node of its own")
        return label_above(scores, 0, labels), with_opposite(scores, 1)
    same(scores.shape[1], labels.size, "the numbers of its scores and its labels")
    require(labels.size != 1, "it has only one class")
    return best_label(scores, labels), transformed(scores, post_transform)
