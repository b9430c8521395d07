"""What each scalar operation computes, in NumPy. The generated C must agree, in the corner cases too.

No operation is undefined for any operand: integers wrap, division by zero gives zero, and casts from floats saturate.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx2c.ir.dtypes import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    Array,
    DType,
    bits,
    is_float,
    is_integer,
    is_narrow_float,
    limits,
)

COMPARISONS = ("eq", "lt", "le")
_TRIGONOMETRIC = ("sin", "cos", "tan", "sinh", "cosh", "tanh")


def convert(x: Array, dtype: DType) -> Array:
    if is_narrow_float(x.dtype):
        x = x.astype(FLOAT)
    elif is_integer(x.dtype) and bits(x.dtype) < 8:
        x = x.astype(INT32)
    if dtype == BOOL:
        return np.asarray(x != 0)
    if not (is_integer(dtype) and is_float(x.dtype)):
        return x.astype(dtype)
    # Types of fewer than 32 bits wrap from int32, as they do in ONNX Runtime.
    wide = dtype if dtype.itemsize >= 4 else INT32
    low, high = limits(wide)
    x = np.nan_to_num(x.astype(DOUBLE), nan=0.0)
    inside = np.where((x > low) & (x < high), x, 0).astype(wide)
    return np.where(x <= low, wide.type(low), np.where(x >= high, wide.type(high), inside)).astype(dtype)


def high32(acc: Array, multiplier: Array) -> Array:
    return np.asarray(acc.astype(INT64) * multiplier >> 32)


def _divide(a: Array, b: Array) -> Any:
    return a / b if is_float(a.dtype) else np.where(b == 0, 0, (a - np.fmod(a, b)) // b)


def _power(a: Array, b: Array) -> Any:
    if is_float(a.dtype):
        return np.power(a, b + np.zeros_like(a))  # NumPy takes a lone 0.5 for sqrt, which differs at -inf
    reciprocal = np.where(np.abs(a) == 1, np.where(b % 2 == 0, 1, a), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


def _shift(shift: Callable[[Any, Any], Any]) -> Callable[[Array, Array], Any]:
    """A count outside the type's width shifts every bit out."""

    def shifted(a: Array, count: Array) -> Any:
        widest = a.dtype.type(8 * a.dtype.itemsize - 1)
        is_inside = (count >= 0) & (count <= widest)
        return np.where(is_inside, shift(a, np.where(is_inside, count, 0)), shift(shift(a, widest), a.dtype.type(1)))

    return shifted


def _quantize(x: Array, scale: Array, zero: Array) -> Any:
    steps = np.nan_to_num(np.rint(x / scale).astype(DOUBLE), nan=-np.inf) + zero.astype(DOUBLE)
    return np.clip(steps, *limits(zero.dtype)).astype(INT64)


def _on_bytes(function: Callable[..., bytes | int]) -> Callable[..., Any]:
    """A string is its UTF-8 bytes, as it is in C."""

    def one(*operands: Any) -> str | int:
        result = function(*(x.encode(errors="surrogateescape") if isinstance(x, str) else int(x) for x in operands))
        return result.decode(errors="surrogateescape") if isinstance(result, bytes) else result

    return np.vectorize(one, otypes=[object])


# Each takes arrays and gives values that are then stored as the expression's type.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,  # integers round towards zero
    "rem": np.fmod,  # has the sign of the dividend
    "pow": _power,
    "min": np.minimum,  # NaN wins
    "max": np.maximum,
    "neg": np.negative,
    "abs": np.abs,
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": _shift(np.left_shift),
    "shr": _shift(np.right_shift),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x.astype(DOUBLE))),
    "erf": np.vectorize(math.erf, otypes=[float]),
    **{name: getattr(np, name) for name in ("floor", "ceil", "rint", "sqrt", "exp", "expm1", "log", "log1p")},
    **{name: getattr(np, name) for name in _TRIGONOMETRIC},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _TRIGONOMETRIC},
    "whole_root": np.vectorize(lambda x: math.isqrt(max(int(x), 0)), otypes=[np.int64]),  # of an int64
    "plus_high32": lambda a, m, b: high32(a, m) + b,  # of int32, with m less than 2**30 in magnitude
    "saturate8": lambda x: np.clip(x, -128, 127),  # of an int32
    "flip": lambda x: x.view(np.uint8) ^ 0x80,  # between uint8 and int8, keeping the order
    "quantize": _quantize,  # to the type of the zero point; ties to even, NaN to the least value
    "dequantize": lambda x, scale, zero: (x.astype(INT64) - zero.astype(INT64)).astype(FLOAT) * scale,
    "length": _on_bytes(len),
    "byte": _on_bytes(lambda text, at: text[at] if 0 <= at < len(text) else 0),
    "substring": _on_bytes(lambda text, start, end: text[max(start, 0) : max(end, 0)]),
    "join": _on_bytes(lambda first, second: first + second),  # its maker checks that the result fits
    "lower": _on_bytes(bytes.lower),  # of ASCII letters only
    "upper": _on_bytes(bytes.upper),
}


def compute(operation: str, dtype: DType, *operands: Array) -> Array:
    with np.errstate(all="ignore"):
        if operation == "cast":
            return convert(operands[0], dtype)
        if operation == "bitcast":
            return operands[0].view(dtype)
        return np.asarray(OPERATIONS[operation](*operands)).astype(dtype, copy=False)
