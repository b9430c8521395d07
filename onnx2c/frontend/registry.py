"""The table of operators.

An operator is a function. Its positional parameters are the node's inputs, with None for one that is skipped, and its
keyword-only parameters are the attributes that it implements: any other is refused. It returns a tensor, a list (an
ONNX sequence), or a tuple with one value for each output. Its docstring, if any, states its limits for the manual.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)


OPERATORS: dict[tuple[str, str], list[Operator]] = {}
REFUSED: dict[tuple[str, str], str] = {}


def op(*names: str, since: int = 1, domain: str = "") -> Callable[[_Function], _Function]:
    """Define operators from the opset `since` until a later definition takes over."""

    def register(function: _Function) -> _Function:
        for name in names:
            OPERATORS.setdefault((domain, name), []).append(Operator(function, since))
        return function

    return register


def refuse(*names: str, reason: str, domain: str = "") -> None:
    REFUSED.update({(domain, name): reason for name in names})


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = [operator for operator in OPERATORS.get((domain, name), []) if operator.since <= opset]
    return max(versions, key=lambda operator: operator.since, default=None)
