"""The table of TensorFlow Lite's operators.

A definition is a function that writes ONNX nodes. Its positional parameters are the operator's inputs, with None for
one that is skipped; an input of a class that the annotation does not name is refused. Its keyword-only parameters are
options, by their names in the schema, or one of these:

    result, results   the file's description of its first output, or of them all
    walker            what calls it, for calling subgraphs and for variables

It returns a value for each output, as real numbers or as that output stores them. A fused activation is applied
afterwards, unless the definition names it. Its docstring, if any, states its limits for the manual.
It checks with `require` what it relies on: any other exception is reported as an internal error.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

BUILTINS: dict[str, Callable[..., Any]] = {}
CUSTOM: dict[str, Callable[..., Any]] = {}


def op(*names: str, is_custom: bool = False) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        (CUSTOM if is_custom else BUILTINS).update(dict.fromkeys(names, function))
        return function

    return register
