"""Render the Jinja templates that lie beside the kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx2c.emit.unit import Unit
from onnx2c.ir.c_types import type_suffix
from onnx2c.ir.dtypes import FLOAT, INT8, DType, is_narrow_float
from onnx2c.kernels.spelling import counted, minus, over, plus, repeated, times
from onnx2c.templates import environment_beside


def float_literal(value: float) -> str:
    """The shortest C text that gives exactly this float32."""
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


def decoded(unit: Unit, element: str, dtype: DType) -> str:
    """An element as an operand of C's arithmetic. A narrow float is held as its bits, so it needs a call."""
    return f"{unit.helper(f'decode_{type_suffix(dtype)}')}({element})" if is_narrow_float(dtype) else element


_ENVIRONMENT = environment_beside(__file__)
_ENVIRONMENT.globals |= {function.__name__: function for function in (plus, minus, times, over, counted, repeated)}
_ENVIRONMENT.globals["decoded"] = decoded
_ENVIRONMENT.filters["float"] = float_literal
_ENVIRONMENT.globals |= {"inf": math.inf, "FLOAT": FLOAT, "INT8": INT8, "UINT64": np.dtype(np.uint64)}


def render(template: str, **values: Any) -> str:
    """`template` is a path from this folder, such as "portable/conv.c.j2"."""
    return _ENVIRONMENT.get_template(template).render(values).rstrip("\n")
