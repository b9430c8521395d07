"""The facts of `inspect` as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from onnx2c.errors import printable
from onnx2c.report import terminal

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    undefined=jinja2.StrictUndefined,
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {"number": "{:,}".format, "printable": printable}


def as_html(facts: Mapping[str, Any]) -> str:
    return _ENVIRONMENT.get_template("page.html.j2").render(facts=facts, text=terminal)
