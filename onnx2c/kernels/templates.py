"""Render the Jinja templates that lie beside the kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from onnx2c.ir.dtypes import FLOAT, INT8
from onnx2c.kernels.spelling import counted, minus, over, plus, repeated, times
from onnx2c.templates import environment_beside


def float_literal(value: float) -> str:
    """The shortest C text that gives exactly this float32."""
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


_ENVIRONMENT = environment_beside(__file__)
_ENVIRONMENT.globals |= {function.__name__: function for function in (plus, minus, times, over, counted, repeated)}
_ENVIRONMENT.filters["float"] = float_literal
_ENVIRONMENT.globals |= {"inf": math.inf, "FLOAT": FLOAT, "INT8": INT8, "UINT64": np.dtype(np.uint64)}


def render(template: str, **values: Any) -> str:
    """`template` is a path from this folder, such as "portable/conv.c.j2"."""
    return _ENVIRONMENT.get_template(template).render(values).rstrip("\n")
