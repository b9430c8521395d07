"""Just enough of C's syntax to read our own output: tokens, nested by their brackets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple


class Bracketed(NamedTuple):
    bracket: str
    items: tuple[Item, ...]


Item = str | Bracketed

_WEIGHTS = re.compile(r"(?m)^((?:static )?const [^\n(]*\[\d+\])[^\n]* = \{\n[^}]*\};")
_TOKEN = re.compile(
    r"""/\*.*?\*/|("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])+'|\d(?:[ep][-+]|[\w.])*|\w+|->|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S)""",
    re.DOTALL,
)


def parse(code: str) -> list[Item]:
    levels: list[list[Item]] = [[]]
    for token in filter(None, _TOKEN.findall("\n".join(_compiled_lines(_WEIGHTS.sub(r"\1;", code))))):
        if token in ("(", "[", "{"):
            levels.append([token])
        elif token in (")", "]", "}"):
            bracket, *items = levels.pop()
            levels[-1].append(Bracketed(str(bracket), tuple(items)))
        else:
            levels[-1].append(token)
    return levels[0]


def functions(source: list[Item]) -> Iterator[tuple[str, list[Item], Bracketed]]:
    """The name, the head and the body of each. The body of a routine in assembly is its strings."""
    head: list[Item] = []
    name = ""
    for item in source:
        if isinstance(item, Bracketed) and item.bracket == "(" and head and re.match("[a-z]", str(head[-1])):
            name = str(head[-1])
        if isinstance(item, Bracketed) and head == ["ONNX2C_ASSEMBLY"]:
            yield str(item.items[0]), head, Bracketed("{", item.items[4:])
            head = []
        elif isinstance(item, Bracketed) and item.bracket == "{" and head and isinstance(head[-1], Bracketed):
            yield name, head, item
            head = []
        else:
            head = [] if item == ";" else [*head, item]


def _compiled_lines(code: str) -> Iterator[str]:
    """With the tuned kernels, and with the last and most portable side of any other conditional."""
    levels = [(True, True)]  # whether this side is compiled, and whether any has been
    for line in code.replace("\\\n", "").split("\n"):
        directive, _, rest = line.strip().partition(" ")
        if directive in ("#if", "#ifdef", "#ifndef", "#elif", "#else"):
            was_taken = levels.pop()[1] if directive.startswith("#el") else False
            holds = directive == "#else" or any(re.fullmatch(r"\w+_TUNED_\d+", term) for term in rest.split(" || "))
            levels.append((holds and not was_taken, holds or was_taken))
        elif directive == "#endif":
            levels.pop()
        elif all(is_compiled for is_compiled, _ in levels):
            if not directive.startswith("#"):
                yield line
            elif rest.startswith("GCC unroll") and not rest.endswith(" 1"):
                yield "ONNX2C_UNROLLED"
