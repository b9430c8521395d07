"""Find values among constant keys."""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.trace.tensor import Tensor, constant, elementwise, full, update
from onnx2c.ir import algebra
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32, Array, is_float
from onnx2c.ir.scalar import Expr


def look_up(x: Tensor, keys: Array, values: Array, default: Array) -> Tensor:
    """The value of the key that equals each element, by bisection. NaN equals NaN; of equal keys the first counts."""
    keys, order = np.unique(keys, return_index=True)
    found = positions_among(x, keys)
    table = constant(np.append(values[order], default.astype(values.dtype)))
    return found.map(lambda at: table[algebra.trusted_index(at, 0, len(keys))])


def positions_among(x: Tensor, keys: Array) -> Tensor:
    """For each element, its position in the sorted and distinct `keys`, or else their count."""
    count = len(keys)
    has_nan = count > 0 and is_float(keys.dtype) and bool(np.isnan(keys[-1]))
    table, ordered = constant(keys), count - has_nan

    def key(at: Expr) -> Expr:
        return table[algebra.trusted_index(at, 0, count - 1)]

    def narrow(below: Tensor, k: Dim, step: Dim) -> tuple[Expr, list[Dim], Expr]:
        probe = below[k] + algebra.apply("shr", algebra.const(1 << ordered.bit_length(), INT32), step + 1)
        return algebra.select(probe < ordered, key(probe) <= x.flat(k), False), [k], probe

    last_not_above = update(full([x.size], 0, INT32), [x.size, ordered.bit_length()], narrow).reshape(x.shape)

    def position(at: Expr, element: Expr) -> Expr:
        missing = algebra.select(element.eq(element), algebra.const(count, INT32), count - 1) if has_nan else count
        return algebra.select(key(at).eq(element), at, missing)

    return elementwise(position, last_not_above, x) if count else last_not_above
