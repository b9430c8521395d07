"""Changes of element type."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from onnx2c.errors import CompileError
from onnx2c.frontend.load.stored import dtype_of
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require
from onnx2c.frontend.trace.tensor import Tensor, constant
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, bitcast, cast, select
from onnx2c.ir.dtypes import (
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    STRING,
    UINT8,
    DType,
    bits,
    is_float,
    is_integer,
    limits,
    type_name,
)
from onnx2c.ir.scalar import Expr

_E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)
_MANTISSA_BITS = 23
_ROUNDING = {"down": 0, "nearest": 1 << (_MANTISSA_BITS - 1), "up": (1 << _MANTISSA_BITS) - 1}


@op("Cast")
def cast_to(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """To or from a string, only for constants."""
    return _cast(x, dtype_of(to), bool(saturate), round_mode)


@op("CastLike")
def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """To or from a string, only for constants."""
    return _cast(x, like.dtype, bool(saturate), round_mode)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    is_possible = STRING not in (x.dtype, dtype) and bits(x.dtype) == bits(dtype)
    require(is_possible, f"{type_name(x.dtype)} and {type_name(dtype)} are not numbers of one width")
    return x.map(lambda element: bitcast(element, dtype))


def _cast(x: Tensor, dtype: DType, saturate: bool, round_mode: str) -> Tensor:
    if x.dtype == dtype:
        return x
    if STRING in (x.dtype, dtype):
        return _cast_text(x, dtype)
    if dtype == _E8M0:
        require(round_mode in _ROUNDING, "its round_mode is not up, down or nearest")
        return x.map(lambda element: _power_of_two(cast(element, FLOAT), saturate, round_mode))
    if saturate and is_float(dtype) and bits(dtype) == 8:
        most, wide = float(ml_dtypes.finfo(dtype).max), DOUBLE if x.dtype == DOUBLE else FLOAT
        keeps_infinity = "fnuz" in type_name(dtype) and current().opset < 24  # which then becomes NaN
        return x.cast(wide).map(
            lambda e: cast(select(abs(e).eq(np.inf) & keeps_infinity, e, algebra.clip(e, -most, most)), dtype)
        )
    if is_float(x.dtype) and is_integer(dtype) and bits(dtype) < 8:
        # The specification leaves values out of range open. They give 0, as in ONNX's reference.
        low, high = limits(dtype)
        return x.cast(INT32).map(lambda e: cast(select((e >= low) & (e <= high), e, 0), dtype))
    return x.cast(dtype)


def _power_of_two(x: Expr, saturate: bool, round_mode: str) -> Expr:
    """float8e8m0 is the exponent field of a float, and 255 is its NaN."""
    magnitude = apply("min", bitcast(x, INT32) & 0x7FFFFFFF, 0x7F800000)
    exponent = apply("shr", magnitude + _ROUNDING[round_mode], _MANTISSA_BITS)
    # The least value, 2**-127, is a subnormal float, where the mantissa counts differently.
    is_least = {"up": abs(x) <= 2.0**-127, "nearest": abs(x) < 1.5 * 2.0**-127, "down": abs(x) < 2.0**-126}[round_mode]
    exponent = select(is_least, 0, exponent)
    if saturate:
        code = select(x.eq(x), algebra.minimum(exponent, 254), 255)
    else:
        code = select((abs(x) >= 2.0**-127) & (abs(x) <= 2.0**127), exponent, 255)
    return bitcast(cast(code, UINT8), _E8M0)


def _cast_text(x: Tensor, dtype: DType) -> Tensor:
    values = x.constant
    if values is None:
        raise CompileError(
            "a cast between numbers and strings needs a constant input. Convert in the firmware instead."
        )
    if dtype != STRING:
        is_whole = is_integer(dtype) and all(text.strip().lstrip("+-").isdigit() for text in values.flat)
        return constant(values.astype(INT64 if is_whole else DOUBLE)).cast(dtype)
    if not is_float(x.dtype):
        return constant(np.array([str(int(value)) for value in values.flat], STRING).reshape(values.shape))
    texts = [f"{float(value):.8g}".replace("nan", "NaN").replace("inf", "INF") for value in values.flat]
    return constant(np.array(texts, STRING).reshape(values.shape))
