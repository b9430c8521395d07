"""The values most likely to break C, and how to compare what comes of them."""

import ml_dtypes
import numpy as np

from onnx2c.ir.dtypes import BOOL, DOUBLE, is_float, is_integer, limits


def worst(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if is_integer(dtype):
        low, high = limits(dtype)
        numbers = {low, low + 1, high - 1, high, high // 2 + 1, -3, -2, -1, 0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64}
        numbers |= {65519, 65520, 2**24 + 2**16 + 1, 2**31, -(2**31) - 1, 2**32, 2**53 + 2**29 + 1}
        return np.array([n for n in sorted(numbers) if low <= n <= high], "iu"[low == 0] + "8").astype(dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 1.5, 2, 2.5, 3, 127.5, 255.5, 65535.5, 90, 1e10]
    sizes += [2**31 - 128, 2**31, 2**32, 2**63, 2**64, info.max, np.inf, np.nan]
    with np.errstate(all="ignore"):
        return np.array([sign * float(size) for size in sizes for sign in (1, -1)]).astype(dtype)


def same(got, want, *, is_exact):
    if not is_float(want.dtype):
        return got == want
    info = ml_dtypes.finfo(want.dtype)
    with np.errstate(all="ignore"):
        got, want = got.astype(DOUBLE), want.astype(DOUBLE)
        if is_exact:
            return (np.isnan(got) & np.isnan(want)) | ((got == want) & (np.signbit(got) == np.signbit(want)))
        return np.isclose(got, want, 4 * float(info.eps), float(info.tiny), equal_nan=True)
