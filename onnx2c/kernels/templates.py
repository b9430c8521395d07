"""Render the Jinja templates that lie beside the kernels."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import jinja2
import numpy as np


def float_literal(value: float) -> str:
    """The shortest C text that gives exactly this float32."""
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f"


_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["float"] = float_literal
_ENVIRONMENT.globals["inf"] = math.inf


def render(template: str, **values: Any) -> str:
    """`template` is a path from this folder, such as "portable/conv.c.j2"."""
    return _ENVIRONMENT.get_template(template).render(values)
