"""A real FFT in 16 bits that rounds just where TensorFlow Lite Micro's does.

Its noise is most of a quiet bin, and later stages magnify that. Models were trained on it, so a truer FFT would not do.
Complex numbers are pairs along the last axis. Each stage divides by its radix, so both directions divide by the length.
"""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.tflite.emit import OnnxValue, backwards, cast, node, part, reshape
from onnx2c.ir.dtypes import INT16, INT32, Array

_BITS = 15
_MOST = 2**_BITS - 1
_CONJUGATE = np.array([1, -1])


def forward(samples: OnnxValue, length: int) -> OnnxValue:
    """From [rows, length] to [rows, length / 2 + 1, 2]. Pairs of samples are transformed as complex numbers."""
    half = length // 2
    packed = _divided(_complex_fft(reshape(samples, [-1, half, 2]), half, -1), 2)
    even, odd = _even_and_odd(part(packed, 1, 1, half // 2 + 1), part(packed, 1, half // 2), half, -1)
    real, imaginary = (part(part(packed, 1, 0, 1), 2, k, k + 1) for k in (0, 1))
    first, last = (node("Pad", x, [0, 1], None, [2]) for x in (real + imaginary, real - imaginary))
    return cast(node("Concat", first, *_mirrored(even + odd >> 1, (even - odd) * _CONJUGATE >> 1), last, axis=1), INT16)


def inverse(bins: OnnxValue, length: int) -> OnnxValue:
    half = length // 2
    first, last = (cast(part(part(bins, 1, k, k + 1), 2, 0, 1), INT32) for k in (0, half))
    ends = _divided(cast(node("Concat", first + last, first - last, axis=2), INT16), 2)
    halved = _divided(bins, 2)
    even, odd = _even_and_odd(part(halved, 1, 1, half // 2 + 1), part(halved, 1, half // 2, half), half, 1)
    packed = node("Concat", ends, *_mirrored(even + odd, (even - odd) * _CONJUGATE), axis=1)
    return reshape(_complex_fft(cast(packed, INT16), half, 1), [-1, length])


def _even_and_odd(lower: OnnxValue, upper: OnnxValue, half: int, sign: int) -> tuple[OnnxValue, OnnxValue]:
    """The spectra of the even and the odd samples, from each bin and its mirror image."""
    mirror, turns = backwards(upper, 1) * _CONJUGATE, np.arange(1, half // 2 + 1) / half / 2 + 0.25
    return lower + mirror, _rounded(_times(lower - mirror, _twiddles(sign * turns), [-1]))


def _mirrored(lower: OnnxValue, upper: OnnxValue) -> tuple[OnnxValue, OnnxValue]:
    """Both end with the middle bin, and it is the upper half's that counts."""
    return part(lower, 1, 0, -1), backwards(upper, 1)


def _complex_fft(x: OnnxValue, count: int, sign: int) -> OnnxValue:
    """Stages of radix 4, after one of radix 2 if the count needs it. Each joins transforms of the length `done`."""
    done = 1
    while done < count:
        radix = 2 if done == 1 and count.bit_length() % 2 == 0 else 4
        legs, groups = np.arange(radix), count // (radix * done)
        twiddles = _twiddles(sign * np.outer(legs, np.arange(done)) / (radix * done))
        twiddles[0] = np.eye(2) * 2**_BITS  # the first leg is not turned at all
        inputs = _divided(reshape(x, [-1, radix, groups, done, 2]), radix)
        turned = cast(_rounded(_times(inputs, twiddles[:, None], [-1])), INT16)
        butterfly = _twiddles(sign * np.outer(legs, legs) / radix) // _MOST
        spread = cast(node("Unsqueeze", turned, [3]), INT32)
        x, done = cast(_times(spread, butterfly[:, None, :, None], [1, -1]), INT16), radix * done
    return reshape(x, [-1, count, 2])


def _twiddles(turns: Array) -> Array:
    """Each is the 2 by 2 matrix of a rotation."""
    cos, sin = (np.floor(_MOST * function(2 * np.pi * turns) + 0.5) for function in (np.cos, np.sin))
    return np.stack([cos, -sin, sin, cos], axis=-1).reshape(*turns.shape, 2, 2).astype(INT32)


def _times(x: OnnxValue, matrices: Array, summed: list[int]) -> OnnxValue:
    return node("ReduceSum", node("Unsqueeze", x, [-2]) * matrices, summed, keepdims=0)


def _divided(x: OnnxValue, divisor: int) -> OnnxValue:
    return _rounded(cast(x, INT32) * (_MOST // divisor))


def _rounded(product: OnnxValue) -> OnnxValue:
    return product + (1 << _BITS - 1) >> _BITS
