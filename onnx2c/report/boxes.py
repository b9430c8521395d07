"""How many of a detector's boxes are still found by another form of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from onnx2c.frontend.stages.decisions import BOXES, CLASSES, SCORES
from onnx2c.ir.dtypes import Array

LEAST_OVERLAP = 0.5  # as in PASCAL VOC


class Box(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float
    score: float
    label: int

    @property
    def area(self) -> float:
        return (self.right - self.left) * (self.bottom - self.top)

    def overlap(self, other: Box) -> float:
        """Intersection over union. Boxes that the edge of the frame has cut to nothing overlap where they are equal."""
        width = max(min(self.right, other.right) - max(self.left, other.left), 0)
        height = max(min(self.bottom, other.bottom) - max(self.top, other.top), 0)
        union = self.area + other.area - width * height
        return width * height / union if union > 0 else float(self.area == other.area)


@dataclass(frozen=True)
class Matching:
    """How the boxes of one sample match."""

    expected: list[Box]
    got: list[Box]
    lost: list[Box]  # of those expected
    extra: list[Box]

    @classmethod
    def of(cls, expected_outputs: Mapping[str, Array], got_outputs: Mapping[str, Array]) -> Matching:
        """From the best down, each expected box claims the nearest one of its class."""
        expected, got = _boxes(expected_outputs), _boxes(got_outputs)
        lost, unclaimed = [], list(got)
        for box in expected:
            nearest = max((other for other in unclaimed if other.label == box.label), key=box.overlap, default=None)
            if nearest and box.overlap(nearest) >= LEAST_OVERLAP:
                unclaimed.remove(nearest)
            else:
                lost.append(box)
        return cls(expected, got, lost, unclaimed)


def survival_text(matchings: Sequence[Matching], baseline: str, whose: str) -> str:
    total = sum(len(matching.expected) for matching in matchings)
    lost, extra = (sum(len(getattr(matching, kind)) for matching in matchings) for kind in ("lost", "extra"))
    if not total:
        return f"There is no box from {baseline}, and {extra:,} from {whose}. Give --data that shows some objects."
    return (
        f"Boxes of {baseline} that survive in {whose}: {1 - lost / total:.1%} of {total:,}, with the same class and an "
        f"IoU of {LEAST_OVERLAP} or more. Boxes that are new: {extra:,}."
    )


def _boxes(outputs: Mapping[str, Array]) -> list[Box]:
    columns = (outputs[name].tolist() for name in (BOXES, SCORES, CLASSES))
    return [
        Box(left, top, right, bottom, score, k) for (left, top, right, bottom), score, k in zip(*columns, strict=True)
    ]
