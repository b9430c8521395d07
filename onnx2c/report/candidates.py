"""The models that `quantize` tried, as charts of what each keeps against what it takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 320, 200  # of a chart, within its axes


class TriedModel(NamedTuple):
    score: float
    flash_bytes: int
    ram_bytes: int
    fits: bool
    is_chosen: bool

    @property
    def kind(self) -> str:
        return "chosen" if self.is_chosen else "fits" if self.fits else "too large"


class Chart(NamedTuple):
    memory: str
    sizes: tuple[float, float]  # at the ends of each axis
    scores: tuple[float, float]
    dots: Sequence[tuple[float, float, TriedModel]]


@dataclass(frozen=True)
class TradeOff:
    measure: str  # what a score is, with its unit
    models: Sequence[TriedModel]

    @property
    def charts(self) -> list[Chart]:
        return [
            self._chart("flash", [model.flash_bytes for model in self.models]),
            self._chart("RAM", [model.ram_bytes for model in self.models]),
        ]

    def _chart(self, memory: str, sizes: Sequence[int]) -> Chart:
        (left, right), (bottom, top) = _ends(sizes), _ends([model.score for model in self.models])
        dots = [
            (WIDTH * (size - left) / (right - left), HEIGHT * (top - model.score) / (top - bottom), model)
            for size, model in zip(sizes, self.models, strict=True)
        ]
        return Chart(memory, (left, right), (bottom, top), sorted(dots, key=lambda dot: dot[2].is_chosen))


def _ends(values: Sequence[float]) -> tuple[float, float]:
    margin = (max(values) - min(values)) / 10 or 1
    return min(values) - margin, max(values) + margin
