"""Scales, zero points and levels."""

from __future__ import annotations

from typing import NamedTuple

import ml_dtypes
import numpy as np

from onnx2c.ir.dtypes import DOUBLE, FLOAT, Array
from onnx2c.quantize.choices import Precision
from onnx2c.quantize.measure.calibration import Range

_LEAST_SCALE = 1e-18  # so that the product of two is still a normal float
# In levels, by the type of the source. These leave room in 32 bits for the sum, and that of an 8-bit source for the
# shift to the left that a 16-bit result needs.
_LARGEST_BIAS = {np.dtype(np.int8): 2**24, np.dtype(np.int16): 2**29}
_WIDE_HEADROOM = 2  # 16 bits can spare one, for inputs beyond the data
# Of the scale that just holds a filter. With few levels it pays to clip the largest weights.
_STRETCHES = {
    Precision.INT8: 1 + 0.3 * np.linspace(0, 1, 16) ** 1.5,
    Precision.INT6: np.linspace(1.05, 0.8, 6),
    Precision.INT5: np.linspace(1.05, 0.7, 6),
    Precision.INT4: np.linspace(1.05, 0.5, 12),
    Precision.INT3: np.linspace(1, 0.4, 7),
    Precision.INT2: np.linspace(0.8, 0.2, 7),
}
_BLOCK = 32  # taps, whose debts to all earlier blocks are one product of matrices


class Grid(NamedTuple):
    """A real value is `scale * (level - zero_point)`. The zero point has the type of the levels."""

    scale: Array
    zero_point: Array
    axis: int | None = None  # of an activation that has a scale for each channel

    @property
    def whole(self) -> Grid:
        """The one scale and zero point with which a layer reads these levels."""
        return self if self.axis is None else Grid(np.asarray(self.scale.max()), np.asarray(self.zero_point[0]))


def activation_grid(values: Range, precision: Precision) -> Grid:
    if precision is Precision.INT16:
        scale = _WIDE_HEADROOM * (max(-values.low, values.high) or 1) / 32767
        return Grid(np.array(max(scale, _LEAST_SCALE), FLOAT), np.array(0, np.int16))
    scale = max(((values.high - values.low) or 1) / 255, _LEAST_SCALE)
    return Grid(np.array(scale, FLOAT), np.array(round(-values.low / scale) - 128, np.int8))


def levels_on(grid: Grid, values: Array) -> Array:
    dtype = grid.zero_point.dtype
    levels = np.rint(values / grid.scale) + grid.zero_point
    return np.asarray(np.clip(levels, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype))


def largest_bias(source: Grid) -> float:
    """The greatest bias that fits in the sum, for weights with a scale of 1."""
    return float(source.scale) * _LARGEST_BIAS[source.zero_point.dtype]


def least_scales(bias: Array, largest: float) -> Array:
    """For each filter, the scale of its weights below which its bias would not fit in the sum."""
    return np.asarray(np.abs(bias, dtype=DOUBLE) / largest)


def rounded_along(
    weights: Array, axis: int, precision: Precision, least: Array | float = 0, metric: Array | None = None
) -> tuple[Array, Grid]:
    """`rounded_filters`, for weights with their filters on any axis."""
    filters = np.moveaxis(weights, axis, 0)
    groups = 1 if metric is None else len(metric)
    grouped = filters.reshape(groups, len(filters) // groups, -1)
    levels, grid = rounded_filters(grouped, precision, least, metric)
    return np.moveaxis(levels.reshape(filters.shape), 0, axis), grid


def rounded_filters(
    filters: Array, precision: Precision, least: Array | float = 0, metric: Array | None = None
) -> tuple[Array, Grid]:
    """Symmetric levels for weights of the shape [group, filter, tap], and a scale for each filter.

    Of several scales, each filter takes the one that gives the least error under `PatchStatistics.error_metric`.
    """
    most, filters = 2 ** (precision - 1) - 1, filters.astype(DOUBLE)
    peaks = np.abs(filters).max(axis=2)
    full = np.where(peaks > 0, peaks, peaks.max() or 1) / most
    least = np.maximum(np.broadcast_to(least, full.size).reshape(full.shape), _LEAST_SCALE)
    scales = np.maximum(_STRETCHES[precision][:, None] * full[:, None], least[:, None]).astype(FLOAT)
    wanted = (filters[:, None] / scales[..., None]).reshape(len(filters), -1, filters.shape[2])
    levels = np.clip(np.rint(wanted), -most, most) if metric is None else _rounded_in_turn(wanted, most, metric)
    errors = levels - wanted
    noises = np.sum(errors * (errors if metric is None else errors @ metric), axis=2).reshape(scales.shape)
    best = np.argmin(noises * np.square(scales, dtype=DOUBLE), axis=1)[:, None]
    levels = np.take_along_axis(levels.reshape(*scales.shape, -1), best[..., None], axis=1)[:, 0]
    dtype = ml_dtypes.int4 if precision <= Precision.INT4 else np.int8
    grid = Grid(np.take_along_axis(scales, best, axis=1).ravel(), np.zeros(full.size, dtype))
    return levels.astype(np.int8).astype(dtype), grid


def _rounded_in_turn(wanted: Array, most: int, metric: Array) -> Array:
    """Each tap makes up for the errors of those before it, as far as their inputs move together. Zeros stay zeros."""
    # With metric = upper @ upper.T, the noise is a sum of squares, of which the k-th holds only the first k errors.
    upper = np.linalg.cholesky(metric[:, ::-1, ::-1])[:, ::-1, ::-1]
    shares = np.ascontiguousarray((upper / np.diagonal(upper, axis1=1, axis2=2)[:, None]).transpose(0, 2, 1))
    wanted = np.ascontiguousarray(wanted.transpose(0, 2, 1))
    errors = np.zeros_like(wanted)
    for start in range(0, wanted.shape[1], _BLOCK):
        earlier = shares[:, start : start + _BLOCK, :start] @ errors[:, :start]
        for tap in range(start, start + earlier.shape[1]):
            owed = earlier[:, tap - start] + (shares[:, tap, None, start:tap] @ errors[:, start:tap])[:, 0]
            owed *= wanted[:, tap] != 0
            errors[:, tap] = np.clip(np.rint(wanted[:, tap] - owed), -most, most) - wanted[:, tap]
    return np.asarray(np.rint(wanted + errors).transpose(0, 2, 1))
