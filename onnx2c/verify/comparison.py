"""How far a tensor is from its reference, and whether that is allowed."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from onnx2c.ir.dtypes import Array, is_float, is_integer, type_name


@dataclass(frozen=True)
class Difference:
    error: float = 0  # the largest: in steps if the tensor is quantised
    wrong: int = 0  # elements beyond the tolerance
    example: str = ""  # the worst of those


@dataclass(frozen=True)
class Tolerance:
    """A float may be off by `atol + rtol * (|expected| + typical)`, where `typical` is the tensor's median magnitude.

    That term covers sums that cancel. A median, unlike a maximum, does not let one huge element excuse the rest.
    """

    atol: float = 1e-6
    rtol: float = 1e-4
    steps: int = 1

    def compare(self, got: Array, expected: Array, step: float | None = None) -> Difference:
        """`step` is the distance between the levels of a quantised tensor."""
        if got.shape != expected.shape or got.dtype != expected.dtype:
            return Difference(np.inf, max(got.size, 1), f"it is {_describe(got)}, and should be {_describe(expected)}")
        errors, allowed = self._errors(got, expected, step)
        is_wrong = errors > allowed
        if not is_wrong.any():
            return Difference(float(errors.max(initial=0)))
        at = np.unravel_index(np.argmax(np.where(is_wrong, errors, -1)), got.shape)
        found, wanted = (ascii(array[at]) if array.dtype == object else str(array[at]) for array in (got, expected))
        example = f"[{', '.join(map(str, at))}] is {found}, and should be {wanted}"
        return Difference(float(errors.max()), int(is_wrong.sum()), example)

    def _errors(self, got: Array, expected: Array, step: float | None) -> tuple[Array, Array | float]:
        if not is_float(got.dtype) and not is_integer(got.dtype):
            return np.asarray(got != expected, float), 0
        a, b = got.astype(float), expected.astype(float)
        with np.errstate(all="ignore"):
            is_same = (got == expected) | (np.isnan(a) & np.isnan(b))
            errors = np.where(is_same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
        if step:
            return np.round(errors / step, 2), self.steps
        if is_integer(got.dtype):
            return np.maximum(errors, ~is_same), 0  # a double cannot tell large integers apart
        magnitudes = np.where(np.isfinite(b), np.abs(b), 0)
        typical = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 0
        rounding = 2 * float(ml_dtypes.finfo(got.dtype).eps) * (got.dtype.itemsize < 4)
        return errors, self.atol + (self.rtol + rounding) * (magnitudes + typical)


def _describe(array: Array) -> str:
    return f"{type_name(array.dtype)}{list(array.shape)}"
