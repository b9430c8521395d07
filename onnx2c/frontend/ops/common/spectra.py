"""Emit the Spectrum layer. `fourier.py` has the transforms that it does not cover."""

from __future__ import annotations

import math

import numpy as np

from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.tensor import Tensor, build, produce
from onnx2c.ir import dims
from onnx2c.ir.algebra import apply, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, Array
from onnx2c.ir.layers import Spectrum
from onnx2c.ir.scalar import Expr
from onnx2c.limits import MOST_LAYER_EXTENT


def has_kernel(x: Tensor, rows: Dim, length: Dim) -> bool:
    """For a signal whose last axis holds the parts of its samples, when it is cut into `rows`."""
    is_real = x.dtype == FLOAT and x.shape[-1] == 1
    has_rows = dims.upper(rows) > 0 and dims.is_within(rows, MOST_LAYER_EXTENT)
    return is_real and isinstance(length, int) and Spectrum.takes(length) and has_rows


def spectra(signals: Tensor, taper: Array, step: int, frames: Dim, bins: Dim) -> Tensor:
    """From [batch, samples] to [batch, frames, bins, 2]."""
    (batch, samples), length = signals.shape, len(taper)
    row = math.gcd(step, length)
    if samples % row != 0:
        signals = build([batch, samples // row * row], lambda item, n: signals[item, n])
    lower = produce(Spectrum.of(signals, taper, step, frames, current().origin))
    lower = lower.reshape([batch, frames, length // 2 + 1, 2])

    def mirrored(item: Dim, frame: Dim, k: Dim, part: Dim) -> Expr:
        conjugate = lower[item, frame, length - k, part] * (1 - 2 * part)
        return select(apply("le", 2 * k, length), lower[item, frame, k, part], conjugate)

    return lower if bins == lower.shape[2] else build([batch, frames, bins, 2], mirrored)


def spectra_of_frames(frames: Tensor, bins: Dim) -> Tensor:
    """From [frames, length], which are tapered already."""
    length = dims.upper(frames.shape[1])
    return spectra(frames.reshape([1, frames.size]), np.ones(length, FLOAT), length, frames.shape[0], bins)
