"""Find cheap precisions that keep the noise in every part under its bar.

The noise that each choice makes alone is measured on a few samples. Such noises roughly add, which says what to
widen; a measurement of the whole model on all of the data then has the last word.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator

import numpy as np
import onnx

from onnx2c.ir.dtypes import Array
from onnx2c.quantize.choices import Assignment, Choice, Choices, Precision, WeightsChoice
from onnx2c.quantize.costs import CycleEstimates
from onnx2c.quantize.measure.parts import Judge
from onnx2c.quantize.progress import Reporter

_INT4, _INT8, _INT16, _FLOAT = Precision.INT4, Precision.INT8, Precision.INT16, Precision.FLOAT
_MARGIN = 10 ** (-1 / 10)  # a model that is fitted to the bar aims 1 dB above it, so as to hold on other inputs
_PROBED_ELEMENTS = 3e9  # computed in all, to learn the noise of each choice
_FEWEST_PROBES, _MOST_PROBES = 4, 64
_MOST_RETREATS = 8


class PrecisionSearch:
    def __init__(
        self,
        choices: Choices,
        write: Callable[[Assignment], onnx.ModelProto],
        judge: Judge,
        allowed: Array,
        costs: CycleEstimates,
        progress: Reporter,
    ) -> None:
        """`allowed` is the most noise in each part."""
        self._choices, self._write, self._judge, self._costs, self._progress = choices, write, judge, costs, progress
        self._allowed = allowed
        self._alone: dict[tuple[Choice, Precision], Array] = {}
        self._whole: dict[tuple[Precision, ...], Array] = {}
        elements = sum(statistics.size for statistics in choices.statistics.values()) * len(list(choices))
        self._probes = int(np.clip(_PROBED_ELEMENTS / max(elements, 1), _FEWEST_PROBES, _MOST_PROBES))

    def noise(self, assignment: Assignment) -> Array:
        """The noise of the whole model on all of the data."""
        if (key := tuple(assignment[choice] for choice in self._choices)) not in self._whole:
            self._whole[key] = self._judge.noise(self._write(assignment))
        return self._whole[key]

    def forget(self) -> None:
        """Call this when the same precisions come to be written otherwise."""
        self._alone.clear()
        self._whole.clear()

    def widened(self, start: Assignment) -> Assignment:
        """`start` itself, if that meets the bar."""
        if np.all(self.noise(start) <= self._allowed):
            return start
        for choice in self._progress.over("measuring each tensor's share of the error", start, len(start)):
            self.noise_alone(choice, start[choice])
        assignment, target = start, self._allowed * _MARGIN
        for trial in itertools.count(1):
            self._progress(f"choosing precisions: trial {trial}")
            assignment = self.tidied(self._widened_to(assignment, target))
            if self._is_enough(assignment) or all(precision is _FLOAT for precision in assignment.values()):
                break
            # The sum fell short of the truth in some parts, so it must get that much lower there.
            excess = self.noise(assignment) / (self._allowed * _MARGIN)
            target = np.where(excess > 1, self._predicted(assignment) / np.maximum(excess, 1.1), target)
            if not self._best_step(assignment, target):  # no choice makes this noise alone, or on those few samples
                assignment = {choice: self._wider(choice, old)[0] for choice, old in assignment.items()}
        return self._retreated(assignment, start)

    def narrowed(self, assignment: Assignment, wanted_bytes: float) -> Assignment:
        """With 4-bit weights where they hurt least, until so many bytes are saved or the bar allows no more."""
        layers = [c for c in self._choices.weights if c.node.name in self._choices.layers and assignment[c] is _INT8]
        self._progress("trying 4-bit weights")
        layers.sort(key=lambda c: np.max(self.noise_alone(c, _INT4) / self._allowed) / self._costs.elements(c))
        for choice in layers:
            room = self._allowed - self.noise(assignment) + self.noise_alone(choice, _INT8)
            trial = {**assignment, choice: _INT4}
            if wanted_bytes > 0 and np.all(self.noise_alone(choice, _INT4) < room) and self._is_enough(trial):
                assignment, wanted_bytes = trial, wanted_bytes - self._costs.elements(choice) / 2
        return assignment

    def _is_enough(self, assignment: Assignment) -> bool:
        return bool(np.all(self.noise(assignment) <= self._allowed * _MARGIN))

    def noise_alone(self, choice: Choice, precision: Precision) -> Array:
        if precision is _FLOAT:
            return np.zeros(len(self._allowed))
        if (choice, precision) not in self._alone:
            self._alone[choice, precision] = self._judge.noise(self._write({choice: precision}), self._probes)
        return self._alone[choice, precision]

    def _predicted(self, assignment: Assignment) -> Array:
        return np.asarray(np.sum([self.noise_alone(*item) for item in assignment.items()], axis=0))

    @staticmethod
    def _wider(choice: Choice, precision: Precision) -> list[Precision]:
        return [_INT16, _FLOAT] if not isinstance(choice, WeightsChoice) and precision < _INT16 else [_FLOAT]

    def _widened_to(self, assignment: Assignment, target: Array) -> Assignment:
        while step := self._best_step(assignment, target):
            assignment = {**assignment, **step}
        return assignment

    def _best_step(self, assignment: Assignment, target: Array) -> Assignment:
        """The one that removes most of the excess for its price. A precision that is not measured yet may be exact."""
        total = self._predicted(assignment)

        def excess(noise: Array) -> float:
            return float(np.maximum(noise / self._allowed - target / self._allowed, 0).sum())

        def worth(step: tuple[Choice, Precision]) -> float:
            gain = excess(total) - excess(
                total - self.noise_alone(step[0], assignment[step[0]]) + self._alone.get(step, 0)
            )
            return gain / max(self._costs.change(assignment, dict([step])), self._costs.elements(step[0]) / 8)

        steps = [(c, new) for c, old in assignment.items() if old is not _FLOAT for new in self._wider(c, old)]
        while steps and worth(best := max(steps, key=worth)) > 0:
            if best[1] is _FLOAT or best in self._alone:
                return dict([best])
            self.noise_alone(*best)
        return {}

    def tidied(self, assignment: Assignment) -> Assignment:
        """Rounding that only costs time, as between two float kernels, is dropped."""
        while step := next(
            (step for step in self._to_float(assignment) if self._costs.change(assignment, step) < 0), None
        ):
            assignment = {**assignment, **step}
        return assignment

    @staticmethod
    def _to_float(assignment: Assignment) -> Iterator[Assignment]:
        rounded = (choice for choice, precision in assignment.items() if precision is not _FLOAT)
        return ({choice: _FLOAT} for choice in rounded if not isinstance(choice, WeightsChoice))

    def _retreated(self, assignment: Assignment, start: Assignment) -> Assignment:
        """Later steps may have made earlier ones needless. The dearest of those are taken back."""
        steps = [{c: p} for c in start for p in (_INT8, _INT16) if start[c] <= p < assignment[c]]
        steps = [
            step for step in steps if not any(isinstance(c, WeightsChoice) and p is _INT16 for c, p in step.items())
        ]
        trials = 0
        for step in sorted(steps, key=lambda step: self._costs.change(assignment, step)):
            trial = {**assignment, **step}
            if trials == _MOST_RETREATS or self._costs.change(assignment, step) >= 0:
                continue
            added = self._predicted(trial) - self._predicted(assignment)
            if np.all(self.noise(assignment) + added <= self._allowed * _MARGIN):
                trials += 1
                self._progress("choosing precisions: narrowing again")
                assignment = trial if self._is_enough(trial) else assignment
        return assignment
