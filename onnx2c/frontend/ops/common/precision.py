"""Narrow floats are storage types: an operator with several steps works in float, and rounds once at its end."""

from __future__ import annotations

from onnx2c.frontend.trace.tensor import Tensor
from onnx2c.ir import algebra
from onnx2c.ir.dtypes import DOUBLE, FLOAT, is_narrow_float
from onnx2c.ir.scalar import Expr


def widen(element: Expr) -> Expr:
    return algebra.cast(element, FLOAT) if is_narrow_float(element.dtype) else element


def widened(x: Tensor) -> Tensor:
    return x.cast(FLOAT) if is_narrow_float(x.dtype) else x


def works_in_float(x: Tensor) -> bool:
    """Whether it is float32 once it is widened, which is what layers take."""
    return x.dtype == FLOAT or is_narrow_float(x.dtype)


def real(x: Tensor) -> Tensor:
    """Integers too become float."""
    return x if x.dtype == DOUBLE else x.cast(FLOAT)
