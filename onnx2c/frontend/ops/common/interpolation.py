"""What Resize and the sampling operators share."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.scalar import Expr


def clamped_index(whole: Expr, extent: Dim) -> Dim:
    """The index nearest to a whole number of any type, NaN included. The caller vouches that `extent` is not 0."""
    return algebra.trusted_index(algebra.clip(cast(whole, INT32), 0, extent - 1), 0, dims.upper(extent) - 1)


def triangle(distance: Expr) -> Expr:
    return algebra.maximum(1 - abs(distance), 0)


def cubic(distance: Expr, a: float) -> Expr:
    """Keys' kernel."""
    d = abs(distance)
    far = select(d < 2, ((a * d - 5 * a) * d + 8 * a) * d - 4 * a, 0)
    return select(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)


def sum_of_taps(taps: Sequence[Dim], term: Callable[..., Expr]) -> Expr:
    """Like `sum_over`, but the four taps of a bilinear filter are written out."""
    if not all(isinstance(count, int) for count in taps) or dims.upper(dims.product(taps)) > 4:
        return algebra.sum_over(taps, term)
    terms = (term(*tap) for tap in itertools.product(*(range(dims.upper(count)) for count in taps)))
    return functools.reduce(operator.add, terms)
