"""A complex FFT in place, by decimation in time: each pass joins `radix` transforms of `span` bins into one.

The first pass reads the frame where it lies, tapers it, and stores each of its results where the later passes need it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c.ir.dtypes import FLOAT, Array
from onnx2c.kernels.fourier.arithmetic import Arithmetic
from onnx2c.kernels.fourier.butterflies import butterfly


@dataclass(frozen=True)
class RadixPass:
    radix: int
    span: int
    factors: Array  # float32, in the order of their use: the taper in the first pass, and twiddles in the others
    loads: Arithmetic  # of the twiddles, which serve one butterfly in each transform
    body: Arithmetic  # one butterfly in each lane


def passes(taper: Array, radices: Sequence[int], arithmetic: type[Arithmetic]) -> list[RadixPass]:
    later = [_later(radix, math.prod(radices[:n]), arithmetic) for n, radix in enumerate(radices) if n]
    return [_first(taper, radices[0], arithmetic), *later]


def places(radices: Sequence[int]) -> Array:
    """Where the results of each butterfly of the first pass start, in floats: its number with the digits reversed."""
    return 2 * radices[0] * np.arange(math.prod(radices[1:])).reshape(radices[:0:-1]).T.ravel()


def as_floats(numbers: Array) -> Array:
    return np.stack([numbers.real, numbers.imag], axis=-1).round(15).astype(FLOAT)  # quarter turns are exact


def _first(taper: Array, radix: int, arithmetic: type[Arithmetic]) -> RadixPass:
    code, floats = arithmetic(), 2 * arithmetic.width
    xs = [code.tapered(code.load(f"(in{n} + i)", 0), code.load("w", n * floats)) for n in range(radix)]
    for k, y in enumerate(butterfly(code, xs)):
        code.scatter("z", 2 * k, y)
    return RadixPass(radix, 1, taper.reshape(radix, -1, floats).swapaxes(0, 1), arithmetic(), code)


def _later(radix: int, span: int, arithmetic: type[Arithmetic]) -> RadixPass:
    loads, code = arithmetic("w"), arithmetic()
    twiddles = [loads.load("w", 2 * arithmetic.width * n) for n in range(radix - 1)]
    turned = [code.times(code.load("p", 2 * span * n), twiddle) for n, twiddle in enumerate(twiddles, 1)]
    for k, y in enumerate(butterfly(code, [code.load("p", 0), *turned])):
        code.store("p", 2 * span * k, y)
    turns = np.arange(span).reshape(-1, 1, arithmetic.width) * np.arange(1, radix)[:, None] / (span * radix)
    return RadixPass(radix, span, as_floats(np.exp(-2j * np.pi * turns)), loads, code)
