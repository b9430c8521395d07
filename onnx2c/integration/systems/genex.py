"""CMake's generator expressions. CMake evaluates them only after configuring, and we need the flags before that."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

# Stands for the value of an expression that we cannot evaluate, and spreads to everything that depends on it.
UNKNOWN = "\0"

_FALSE = re.compile(r"|0|false|off|n|no|ignore|(.*-)?notfound", re.IGNORECASE)
_FUNCTIONS: dict[str, Callable[[list[str]], str | bool]] = {
    **dict.fromkeys(["0", "INSTALL_INTERFACE"], lambda _: ""),
    **dict.fromkeys(["1", "BUILD_INTERFACE", "BUILD_LOCAL_INTERFACE", "GENEX_EVAL"], ",".join),
    "BOOL": lambda values: not _FALSE.fullmatch(",".join(values)),
    "NOT": lambda values: values == ["0"],
    "AND": lambda values: "0" not in values,
    "OR": lambda values: "1" in values,
    "STREQUAL": lambda values: len(set(values)) == 1,
    "COMMA": lambda _: ",",
    "SEMICOLON": lambda _: ";",
    "ANGLE-R": lambda _: ">",
}

# The value of an expression that asks about the project, from its name and arguments.
Query = Callable[[str, list[str]], str | bool]


def evaluate(text: str, query: Query) -> str:
    return _text(iter(re.findall(r"\$<|[>:,]|[^$>:,]+|\$", text)), "", query)[0]


def _text(tokens: Iterator[str], ends: str, query: Query) -> tuple[str, str]:
    """The value up to the first of the characters `ends`, and which of them it was."""
    value = ""
    for token in tokens:
        if len(token) == 1 and token in ends:
            return value, token
        value += _expression(tokens, query) if token == "$<" else token
    return value, ">"


def _expression(tokens: Iterator[str], query: Query) -> str:
    name, end = _text(tokens, ":>", query)
    values = []
    while end != ">":
        value, end = _text(tokens, ",>", query)
        values.append(value)
    if name == "IF" and len(values) == 3 and values[0] in ("0", "1"):
        return values[1] if values[0] == "1" else values[2]
    if name == UNKNOWN:  # a condition: mark each item, so that none is taken for a real flag
        return UNKNOWN + ",".join(values).replace(";", ";" + UNKNOWN)
    if name not in ("0", "1") and any(UNKNOWN in value for value in values):
        return UNKNOWN
    result = _FUNCTIONS[name](values) if name in _FUNCTIONS else query(name, values)
    return str(int(result)) if isinstance(result, bool) else result
