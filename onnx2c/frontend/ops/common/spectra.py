"""Emit the Spectrum layer. `fourier.py` has the transforms that it does not cover."""

from __future__ import annotations

import math
from collections.abc import Callable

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

Frames = Callable[[Dim, Dim, Dim], Expr]  # from a frame, a position in it, and a part


def has_kernel(x: Tensor, rows: Dim, length: Dim) -> bool:
    """Whether a kernel can transform a signal that is cut into `rows`."""
    has_rows = dims.upper(rows) > 0 and dims.is_within(rows, MOST_LAYER_EXTENT)
    return x.dtype == FLOAT and isinstance(length, int) and Spectrum.takes(length) and has_rows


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


def real_frames(bins: Frames, count: Dim, length: int) -> Tensor:
    """The inverse transform of the bins `0..length / 2`, as [count, length]."""
    half = length // 2

    def mixed(frame: Dim, k: Dim) -> Expr:
        lower = select(apply("lt", k, 1), bins(frame, 0, 0), bins(frame, k, 0) - bins(frame, k, 1))
        upper = bins(frame, length - k, 0) + bins(frame, length - k, 1)
        return select(apply("lt", k, half), lower, select(apply("le", k, half), bins(frame, half, 0), upper))

    return _hartley(build([count, length], mixed), 1 / length)


def complex_frames(signal: Frames, count: Dim, length: int, *, is_inverse: bool) -> Tensor:
    """Either transform of a complex signal, as [count, length, 2]. A part that nothing reads costs nothing."""

    def part_of_result(part: int) -> Tensor:
        def mixed(frame: Dim, k: Dim, mirror: Dim) -> Expr:
            even = signal(frame, k, part) + signal(frame, mirror, part)
            odd = signal(frame, k, 1 - part) - signal(frame, mirror, 1 - part)
            return even + odd if bool(part) == is_inverse else even - odd

        def element(frame: Dim, k: Dim) -> Expr:
            return select(apply("lt", k, 1), signal(frame, 0, part) * 2, mixed(frame, k, length - k))

        return _hartley(build([count, length], element), 0.5 / length if is_inverse else 0.5)

    real, imaginary = part_of_result(0), part_of_result(1)
    return build([count, length, 2], lambda f, n, part: select(apply("lt", part, 1), real[f, n], imaginary[f, n]))


def _hartley(frames: Tensor, scale: float) -> Tensor:
    """For each `n`, the sum of `frame[k] * (cos + sin)(2 pi k n / length)`, which one real FFT gives.

    The even part of a frame meets only the cosines, and the odd part only the sines. So any real sum of cosines and
    sines takes this one transform, and needs no kernel of its own.
    """
    count, length = frames.shape[0], dims.upper(frames.shape[1])
    bins = spectra(frames.reshape([1, frames.size]), np.full(length, scale, FLOAT), length, count, length // 2 + 1)

    def element(frame: Dim, n: Dim) -> Expr:
        upper = bins[0, frame, length - n, 0] + bins[0, frame, length - n, 1]
        return select(apply("le", n, length // 2), bins[0, frame, n, 0] - bins[0, frame, n, 1], upper)

    return build([count, length], element)
