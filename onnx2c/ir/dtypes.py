"""Element types. They are NumPy's and ml_dtypes'; a string is `object`."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype(np.bool_)
INT8: DType = np.dtype(np.int8)
UINT8: DType = np.dtype(np.uint8)
INT16: DType = np.dtype(np.int16)
UINT16: DType = np.dtype(np.uint16)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT: DType = np.dtype(np.float32)
DOUBLE: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)


@cache
def type_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


def is_float(dtype: DType) -> bool:
    return "float" in type_name(dtype)


def is_integer(dtype: DType) -> bool:
    return "int" in type_name(dtype)


def is_narrow_float(dtype: DType) -> bool:
    """A storage type: arithmetic on it is done in float and rounded back."""
    return is_float(dtype) and dtype.itemsize < 4


def is_half(dtype: DType) -> bool:
    return dtype in (FLOAT16, BFLOAT16)


@cache
def bits(dtype: DType) -> int:
    """Bits that an element takes in memory. Types of fewer than 8 are packed, low bits first."""
    if dtype.itemsize > 1 or dtype == BOOL:
        return 8 * dtype.itemsize
    return int(ml_dtypes.finfo(dtype).bits if is_float(dtype) else ml_dtypes.iinfo(dtype).bits)


@cache
def limits(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer type, or of bool."""
    if dtype == BOOL:
        return 0, 1
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def extremes(dtype: DType) -> tuple[float, float]:
    """Values that no element is below and above."""
    return (-np.inf, np.inf) if is_float(dtype) else limits(dtype)
