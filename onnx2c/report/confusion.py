"""How often a classifier is right, and which classes it takes for which."""

from __future__ import annotations

from collections import Counter

import numpy as np

from onnx2c.errors import printable
from onnx2c.ir.dtypes import Array
from onnx2c.report.tables import shortened, table
from onnx2c.verify.data.labels import Labels

_MOST_COLUMNS = 20  # a wider matrix would not fit a terminal
_LISTED_MISTAKES = 10


def share_right(answers: Array, labels: Labels) -> str:
    return f"{np.mean(answers == labels.expected):.1%}"


def confusion_text(answers: Array, labels: Labels, whose: str) -> str:
    """The confusion matrix, or for many classes its greatest mistakes."""

    def name(label: object) -> str:
        return shortened(printable(labels.names.get(label, str(label))))

    counts = Counter(zip(labels.expected.tolist(), answers.tolist(), strict=True))
    true = sorted({label for label, _ in counts})
    given = [*true, *sorted({answer for _, answer in counts}.difference(true))]
    if len(given) > _MOST_COLUMNS:
        mistakes = [(name(a), name(b), count) for (a, b), count in counts.most_common() if a != b]
        listed = table(["class", "answer", "times>"], mistakes[:_LISTED_MISTAKES])
        return f"The most frequent mistakes of {whose}:\n{listed}" if mistakes else f"There is no mistake by {whose}."
    rows = [[name(label), *(counts[label, answer] for answer in given)] for label in true]
    matrix = table(["class", *(f"{name(answer)}>" for answer in given)], rows)
    return f"The answers of {whose}, with a row for each true class:\n{matrix}"
