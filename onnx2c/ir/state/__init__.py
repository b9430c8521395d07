"""What a model carries from each run to the next, whether `--state` pairs it or the model declares it."""

from __future__ import annotations

import enum
from dataclasses import dataclass

import numpy as np

from onnx2c.ir.dtypes import STRING, Array, DType


class StateStorage(enum.Enum):
    TENSOR = enum.auto()  # The input lies whole in the state, and each run replaces it with the output.
    DELAY_LINE = enum.auto()  # The graph has `Recall` and `Keep` in place of the input.


@dataclass(frozen=True, eq=False)
class State:
    """An output that becomes an input of the next run. Callers never see the input."""

    input: str
    output: str
    initial: Array  # What a reset leaves: the whole tensor, or a scalar for all its elements.
    storage: StateStorage = StateStorage.TENSOR
    is_variable: bool = False  # The model declares it, so its initial value is among the model's constants.
    is_shown: bool = False  # Callers can read the output.

    def after_reset(self, dtype: DType, shape: tuple[int, ...]) -> Array:
        is_blank = dtype == STRING and not self.is_variable
        return np.full(shape, "" if is_blank else self.initial, dtype)
