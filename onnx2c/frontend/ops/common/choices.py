"""Attributes that name one of a few choices."""

from __future__ import annotations

from collections.abc import Collection

from onnx2c.errors import CompileError, quoted


def one_of(value: str, known: Collection[str], attribute: str) -> str:
    if value not in known:
        raise CompileError(f"its {attribute} {quoted(value)} is not implemented. Use one of {', '.join(known)}.")
    return value
