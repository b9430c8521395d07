"""The tables that `transcendental.c.j2` looks up."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from onnx2c.ir.dtypes import FLOAT, Array


def _pieces(function: Callable[[Array], Array], low: int, high: int, step: float, degree: int) -> Array:
    """For each multiple of `step`: a centre, then the coefficients of a polynomial in the distance from it.

    The centre is the one of some close by whose constant term is nearest to a float32, which saves a rounding.
    """
    nodes = chebyshev.chebpts1(degree + 1) * step / 2
    pieces = []
    for multiple in np.arange(low, high + step, step):
        centres = multiple * (1 + np.arange(16) / 2**15)
        # Rounding clears the noise in terms that vanish, which would differ from one machine to the next.
        fits = polynomial.polyfit(nodes, function(nodes[:, None] + centres), degree).round(11) + 0.0
        best = np.argmin(abs(fits[0] - fits[0].astype(FLOAT)))
        pieces.append([centres[best], *fits[:, best]])
    return np.array(pieces, FLOAT)


def _powers_of_two() -> Array:
    """The bits of 2**(j / 64), less the `j << 17` that comes with the exponent that is added to them."""
    j = np.arange(64, dtype=np.uint32)
    return np.asarray(np.exp2(j / 64).astype(FLOAT).view(np.uint32) - (j << 17))


def _logarithms() -> Array:
    """The reciprocal and the logarithm of each number in 0.75..1.5 that has five bits after its leading one."""
    centres = np.concatenate([np.arange(48, 64) / 64, np.arange(32, 48) / 32])
    return np.stack([1 / centres, np.log(centres)], axis=1).astype(FLOAT)


TABLES: dict[str, Callable[[], Array]] = {
    "exp_table": _powers_of_two,
    "log_table": _logarithms,
    "sigmoid_table": lambda: _pieces(lambda x: 1 / (1 + np.exp(-x)), -8, 8, 1 / 4, degree=4),
    "tanh_table": lambda: _pieces(lambda x: np.tanh(x) / x, 0, 4, 1 / 16, degree=3),
}
