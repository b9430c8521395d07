"""The table of operators.

An operator is a function. Its positional parameters are the node's inputs, with None for one that is skipped, and its
keyword-only parameters are the attributes that it implements: any other is refused. Their defaults and annotations say
what a node may leave out, and of what type each is. It returns a tensor, a list (an ONNX sequence),
or a tuple with one value for each output. Its docstring, if any, states its limits for the manual.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from inspect import Parameter
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    function: Callable[..., Any]
    since: int
    attributes_of: Callable[..., Any] | None  # what it passes its `**attributes` on to

    @cached_property
    def inputs(self) -> list[Parameter]:
        return [p for p in inspect.signature(self.function).parameters.values() if p.kind <= p.VAR_POSITIONAL]

    @property
    def is_variadic(self) -> bool:
        return any(p.kind is p.VAR_POSITIONAL for p in self.inputs)

    @cached_property
    def attributes(self) -> dict[str, Parameter]:
        takers = filter(None, [self.attributes_of, self.function])
        parameters = (p for taker in takers for p in inspect.signature(taker).parameters.values())
        return {p.name: p for p in parameters if p.kind is p.KEYWORD_ONLY}


OPERATORS: dict[tuple[str, str], list[Operator]] = {}
REFUSED: dict[tuple[str, str], str] = {}


def op(
    *names: str, since: int = 1, domain: str = "", attributes_of: Callable[..., Any] | None = None
) -> Callable[[_Function], _Function]:
    """Define operators from the opset `since` until a later definition takes over."""

    def register(function: _Function) -> _Function:
        for name in names:
            OPERATORS.setdefault((domain, name), []).append(Operator(function, since, attributes_of))
        return function

    return register


def refuse(*names: str, reason: str, domain: str = "") -> None:
    REFUSED.update({(domain, name): reason for name in names})


def find_operator(domain: str, name: str, opset: int) -> Operator | None:
    versions = [operator for operator in OPERATORS.get((domain, name), []) if operator.since <= opset]
    return max(versions, key=lambda operator: operator.since, default=None)
