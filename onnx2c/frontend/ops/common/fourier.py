"""Fourier transforms of one signal. A complex number is read one part at a time: 0 is real, 1 imaginary."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from onnx2c.frontend.trace.tensor import Tensor, build, constant
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, cast, lift, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, DType
from onnx2c.ir.scalar import Expr

Signal = Callable[[Dim, Dim], Expr]  # from an index and a part

_LONGEST_TABLE = 1 << 20


def transform(signal: Signal, length: Dim, dtype: DType, *, is_real: bool) -> Signal:
    """The forward transform. A real signal is never asked for its imaginary part."""

    def complex_signal(n: Dim, part: Dim) -> Expr:
        return select(apply("eq", part, 0), signal(n, 0), 0) if is_real else signal(n, part)

    if not isinstance(length, int) or not 0 < length <= _LONGEST_TABLE:
        return _by_definition(complex_signal, length, dtype)
    roots = _roots_of_unity(length, dtype)
    if not is_real or length % 2:
        spectrum = _fft(complex_signal, length, roots)
        return lambda k, part: spectrum[part, k]
    # Even and odd samples as the two parts of one signal of half the length, whose spectra are then told apart.
    half = length // 2
    mixed = _fft(lambda n, part: signal(2 * n + part, 0), half, roots)

    def separated(k: Dim, part: Dim) -> Expr:
        here, mirrored = k % half, (length - k) % half

        def odd(side: Dim) -> Expr:
            return mixed[1 - side, mirrored] - _sign(side, dtype) * mixed[1 - side, here]

        even = mixed[part, here] - _sign(part, dtype) * mixed[part, mirrored]
        return (even + _rotated(odd, part, roots[0, k], roots[1, k])) * 0.5

    return separated


def _sign(part: Dim, dtype: DType) -> Expr:
    return lift(2 * part - 1, dtype)


def _rotated(number: Callable[[Dim], Expr], part: Dim, cosine: Expr, sine: Expr) -> Expr:
    return cosine * number(part) + _sign(part, sine.dtype) * sine * number(1 - part)


def _roots_of_unity(count: int, dtype: DType) -> Tensor:
    roots = np.exp(-2j * np.pi * np.arange(count) / count).round(15)  # so that quarter turns are exact
    return constant([roots.real, roots.imag], dtype)


def _fft(signal: Signal, length: int, roots: Tensor) -> Tensor:
    """Stockham's, with a pass for each prime factor. `spectra[part, k, r]` is bin k of `signal[r::streams]`."""
    spectra = build([2, 1, length], lambda part, _, n: signal(n, part))
    streams = length
    while streams > 1:
        radix = next(factor for factor in range(2, streams + 1) if streams % factor == 0)
        spectra, streams = _merge(spectra, radix, roots), streams // radix
    return spectra.reshape([2, length])


def _merge(spectra: Tensor, radix: int, roots: Tensor) -> Tensor:
    bins, streams = spectra.shape[1] * radix, spectra.shape[2] // radix

    def element(part: Dim, copy: Dim, k: Dim, r: Dim) -> Expr:
        def term(q: Dim) -> Expr:
            root = (q + 1) * (copy * spectra.shape[1] + k) % bins * (roots.shape[1] // bins)
            return _rotated(lambda side: spectra[side, k, r + (q + 1) * streams], part, roots[0, root], roots[1, root])

        return spectra[part, k, r] + algebra.sum_over([radix - 1], term)

    return build([2, radix, spectra.shape[1], streams], element).reshape([2, bins, streams])


def _by_definition(signal: Signal, length: Dim, dtype: DType) -> Signal:
    """This form serves a length that only the run knows, for which there can be no table."""

    def spectrum(k: Dim, part: Dim) -> Expr:
        def term(n: Dim) -> Expr:
            angle = lift(k * n % length, DOUBLE) * (-2 * math.pi) / length
            return _rotated(lambda side: cast(signal(n, side), DOUBLE), part, apply("cos", angle), apply("sin", angle))

        return cast(algebra.sum_over([length], term), dtype)

    return spectrum
