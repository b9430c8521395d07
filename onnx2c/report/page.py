"""The facts of `inspect` as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from onnx2c.errors import printable
from onnx2c.report import terminal
from onnx2c.templates import environment_beside

_ENVIRONMENT = environment_beside(__file__, is_html=True, ends_in_newline=True)
_ENVIRONMENT.filters |= {"number": "{:,}".format, "printable": printable}


def as_html(facts: Mapping[str, Any]) -> str:
    return _ENVIRONMENT.get_template("page.html.j2").render(facts=facts, text=terminal)
