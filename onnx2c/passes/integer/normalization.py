"""The constants of a Normalization from int8 to int8."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from onnx2c.ir.dtypes import DOUBLE, INT8, INT32
from onnx2c.ir.layers import Normalization
from onnx2c.passes.integer.fixed_point import FAR_APART, Quantized

_FEWEST_BITS, _MOST_BITS = 10, 22  # of a result, below its step


def integer_normalization(layer: Normalization, source: Quantized, target: Quantized) -> Normalization | None:
    if not layer.source.dtype == layer.result.dtype == INT8:
        return None
    gains = layer.gains.astype(DOUBLE) / target.scale
    biases = layer.biases.astype(DOUBLE) / target.scale + target.zero_point + 0.5
    epsilon = layer.epsilon * (layer.channels / source.scale) ** 2 * 2**layer.SPREAD_BITS
    gain_bits, bias_bits = (math.frexp(np.abs(values).max() + 1)[1] for values in (gains, biases))
    shift = min(layer.fraction_bits - 2 - gain_bits, 30 - bias_bits, _MOST_BITS)
    fits = np.isfinite([gains, biases]).all() and 0 <= epsilon < 2**62 and shift >= _FEWEST_BITS
    if not layer.epsilon > 0 or not layer.allows(fits, FAR_APART):
        return None
    return dataclasses.replace(
        layer,
        gains=np.rint(np.ldexp(gains, 32 + shift - layer.fraction_bits)).astype(INT32),
        biases=np.rint(np.ldexp(biases, shift)).astype(INT32),
        epsilon=round(min(epsilon, 2**62)),
        centre=None if layer.centre is None else source.zero_point,
        shift=shift,
    )
