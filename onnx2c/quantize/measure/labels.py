"""`--labels`: the share of the samples that a classifier gets right."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.errors import CompileError, printable
from onnx2c.ir.dtypes import INT64, Array, is_float


def read_labels(path: str, outputs: Sequence[Array]) -> Array:
    """The class of each answer in `outputs`, from numbers or from one-hot rows."""
    shown, answers = printable(path), len(classes(outputs, 0))
    try:
        with open(path, "rb") as file:
            labels = np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise CompileError(f"cannot read {shown}: {error.strerror}. Check the path.") from None
    except ValueError:
        raise CompileError(f"{shown} is not a plain array. Save the labels with numpy.save.") from None
    scores = outputs[0].shape[-1] if is_float(outputs[0].dtype) and outputs[0].ndim else None
    if labels.ndim > 1 and labels.shape[-1] == scores and labels.size > answers:
        labels = labels.argmax(-1)
    if labels.size != answers:
        raise CompileError(
            f"{shown} has {labels.size:,} labels, and the model gives {answers:,} answers. "
            "Give a label for each sample of --test-data, or of --data if there is no test data."
        )
    if scores and (labels.dtype.kind not in "biuf" or not np.isin(labels, np.arange(max(scores, 2))).all()):
        raise CompileError(f"{shown} has labels that are no class. Number the classes from 0 to {max(scores, 2) - 1}.")
    return labels.ravel()


def classes(outputs: Sequence[Array], threshold: float) -> Array:
    """The last axis of a float output holds the scores. A lone score means class 1 if it is above the threshold."""

    def answers(array: Array) -> Array:
        if not is_float(array.dtype):
            return array
        return np.asarray(array.argmax(-1) if array.shape[-1:] > (1,) else (array > threshold).astype(INT64))

    return np.concatenate([answers(array).ravel() for array in outputs])


def share_right(outputs: Sequence[Array], float_outputs: Sequence[Array], labels: Array) -> float:
    is_probability = all(is_float(a.dtype) and np.all((a >= 0) & (a <= 1)) for a in float_outputs)
    return float(np.mean(classes(outputs, 0.5 if is_probability else 0) == labels))
