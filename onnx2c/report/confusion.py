"""How often a classifier is right, and which classes it takes for which."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2c.errors import printable
from onnx2c.ir.dtypes import Array
from onnx2c.report.tables import shortened, table
from onnx2c.verify.data.labels import Labels

_MOST_COLUMNS = 20  # a wider matrix would not fit a terminal
_LISTED_MISTAKES = 10


def accuracy_of(answers: Array, labels: Labels) -> float:
    return float(np.mean(answers == labels.expected))


def share_right(answers: Array, labels: Labels) -> str:
    return f"{accuracy_of(answers, labels):.1%}"


@dataclass(frozen=True)
class Confusion:
    counts: Counter[tuple[Any, Any]]  # by the true class and the answer
    true: list[Any]
    given: list[Any]  # the true classes, and then the other answers
    names: Mapping[object, str]

    @classmethod
    def of(cls, answers: Array, labels: Labels) -> Confusion:
        counts = Counter(zip(labels.expected.tolist(), answers.tolist(), strict=True))
        true = sorted({label for label, _ in counts})
        return cls(counts, true, [*true, *sorted({answer for _, answer in counts}.difference(true))], labels.names)

    def name(self, label: object) -> str:
        return shortened(printable(self.names.get(label, str(label))))

    def row(self, label: object) -> list[int]:
        return [self.counts[label, answer] for answer in self.given]

    @property
    def mistakes(self) -> list[tuple[str, str, int]]:
        """The most frequent first."""
        return [(self.name(a), self.name(b), count) for (a, b), count in self.counts.most_common() if a != b]


def confusion_text(answers: Array, labels: Labels, whose: str) -> str:
    """The confusion matrix, or for many classes its greatest mistakes."""
    confusion = Confusion.of(answers, labels)
    if len(confusion.given) > _MOST_COLUMNS:
        if not confusion.mistakes:
            return f"There is no mistake by {whose}."
        listed = table(["class", "answer", "times>"], confusion.mistakes[:_LISTED_MISTAKES])
        return f"The most frequent mistakes of {whose}:\n{listed}"
    rows = [[confusion.name(label), *confusion.row(label)] for label in confusion.true]
    matrix = table(["class", *(f"{confusion.name(answer)}>" for answer in confusion.given)], rows)
    return f"The answers of {whose}, with a row for each true class:\n{matrix}"
