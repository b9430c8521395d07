"""How well a model decides on some data, as text and as one HTML page with no script and nothing to fetch."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

from onnx2c.errors import printable
from onnx2c.ir.dtypes import Array
from onnx2c.report.boxes import Matching, survival_text
from onnx2c.report.candidates import HEIGHT, WIDTH, TradeOff
from onnx2c.report.confusion import Confusion, accuracy_of, confusion_text, share_right
from onnx2c.templates import environment_beside
from onnx2c.verify.data.labels import Labels

_ENVIRONMENT = environment_beside(__file__, is_html=True, ends_in_newline=True)
_MOST_COLUMNS = 100
_MOST_PICTURES = 60


@dataclass(frozen=True)
class Classification:
    whose: str
    answers: Array
    labels: Labels

    @property
    def accuracy(self) -> float:
        return accuracy_of(self.answers, self.labels)

    @property
    def text(self) -> str:
        accuracy = (
            f"Accuracy of {self.whose} on {len(self.answers):,} labels: {share_right(self.answers, self.labels)}."
        )
        return f"{accuracy}\n{confusion_text(self.answers, self.labels, self.whose)}"


@dataclass(frozen=True)
class Detection:
    baseline: str
    whose: str
    matchings: Sequence[Matching]
    pictures: Sequence[Array | None]  # of each sample, in the pixels that its boxes count
    class_names: Sequence[str]

    @property
    def text(self) -> str:
        return survival_text(self.matchings, self.baseline, self.whose)

    def name(self, label: int) -> str:
        return printable(self.class_names[label]) if label < len(self.class_names) else str(label)


def as_html(title: str, evaluation: Classification | Detection | None, trade_off: TradeOff | None = None) -> str:
    template = _ENVIRONMENT.get_template("evaluation.html.j2")
    page: dict[str, object] = {
        "title": printable(title),
        "evaluation": evaluation,
        "trade_off": trade_off,
        "confusion": None,
    }
    page |= {"width": WIDTH, "height": HEIGHT}
    if evaluation is None:
        return template.render(page)
    if isinstance(evaluation, Classification):
        confusion = Confusion.of(evaluation.answers, evaluation.labels)
        accuracy = share_right(evaluation.answers, evaluation.labels)
        facts = {"confusion": confusion, "accuracy": accuracy, "is_wide": len(confusion.given) > _MOST_COLUMNS}
        return template.render(page | facts)
    samples = enumerate(zip(evaluation.matchings, evaluation.pictures, strict=True), 1)
    worst_first = sorted(samples, key=lambda sample: -len(sample[1][0].lost) - len(sample[1][0].extra))
    figures = [_figure(number, *sample) for number, sample in worst_first[:_MOST_PICTURES]]
    return template.render(page, figures=figures)


def _figure(number: int, matching: Matching, picture: Array | None) -> dict[str, object]:
    boxes = [*matching.expected, *matching.got]
    if picture is None:
        height, width = max([1, *(box.bottom for box in boxes)]), max([1, *(box.right for box in boxes)])
        return {"number": number, "matching": matching, "width": width, "height": height, "jpeg": ""}
    from PIL import Image  # it has read the picture

    Image.fromarray(picture).save(file := io.BytesIO(), "JPEG")
    jpeg = base64.b64encode(file.getvalue()).decode()
    return {"number": number, "matching": matching, "width": picture.shape[1], "height": picture.shape[0], "jpeg": jpeg}
