"""Fold the C of a kernel's template around the figures that fill it: no `x * 1 + 0`, and no loop of one trip.

A template stays plain C with holes. As it is loaded, each hole that is an operand, and each `for` with a hole in its
head, is routed through a filter that sees the figures. Bodies of loops are known by their indentation.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import jinja2
import jinja2.ext

_HOLE = r"\{\{ ((?:(?!\}\}).)+) \}\}"
_JINJA = r"\{\{.*?\}\}|\{%.*?%\}"
# What follows the hole must not bind more tightly than the operator before it.
_OPERAND = re.compile(
    rf"(?<=[\w)\]}}])(?<!%}}) (?:([*/]) {_HOLE}(?![\w.\[({{])|([-+]) {_HOLE}(?=[;,)\]]| [-+<>?:=!&|]))|{_JINJA}"
)
_LOOP = re.compile(r"( *)((?:ONNX2C_\w+ )*for \([^;]*;[^;]*;.*)")


class Folding(jinja2.ext.Extension):
    def __init__(self, environment: jinja2.Environment) -> None:
        super().__init__(environment)
        environment.filters |= {"after": after, "loop_or_block": loop_or_block}

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        return _OPERAND.sub(_routed, "\n".join(_with_loops_marked(source.split("\n"))))


def after(operand: object, operator: str) -> str:
    """An operator and its right operand, or nothing if they would change nothing."""
    return "" if str(operand) == ("0" if operator in "+-" else "1") else f" {operator} {operand}"


def loop_or_block(loop: str) -> str:
    """A loop as it is, or its statements in a block if it makes exactly one trip."""
    head, *body = loop.rstrip("\n").split("\n")
    margin = " " * _depth(head)
    start, test, rest = head.partition("for (")[2].split(";", 2)
    advance, _, statement = rest.partition(")")
    is_understood = "(" not in start + advance and loop.count("{") == loop.count("}")
    once = _single_trip(start, test.strip(), advance.strip()) if is_understood else None
    if once is None or _jumps([statement, *body]):
        return loop
    opening, index, steps = once
    body = body[:-1] if statement.strip() == "{" else body or [f"{margin}    {statement.strip()}"]
    if index and any(re.search(rf"\b{index.split()[2]}\b", line) for line in [*body, *steps]):
        opening = [index, *opening]
    before, behind = ([f"{margin}    {part};" for part in parts] for parts in (opening, steps))
    return "\n".join([f"{margin}{{", *before, *body, *behind, f"{margin}}}", ""])


def _single_trip(start: str, test: str, advance: str) -> tuple[list[str], str, list[str]] | None:
    """The other declarations, the index as a constant, and the steps that still matter. None if it may trip again."""
    (first, *others), (step, *steps) = start.split(", "), advance.split(", ")
    if re.fullmatch(r"const int32_t end = (\w+) \+ (\d+); \1 < end; \1 \+= \2", f"{start}; {test}; {step}"):
        return [], "", [step, *steps]
    if re.fullmatch(r"int32_t (\w+) = 1; \1 > 0; \1--", f"{start}; {test}; {step}"):
        return [], f"const {start}", steps
    counted = re.fullmatch(r"(u?int32_t) (\w+) = (\d+); \2 < (\d+); \2(?:\+\+| \+= (\d+))", f"{first}; {test}; {step}")
    if counted and 0 < int(counted[4]) - int(counted[3]) <= int(counted[5] or 1):
        return [f"{counted[1]} {other}" for other in others], f"const {first}", steps
    return None


def _jumps(body: Sequence[str]) -> bool:
    """Whether it has a `continue` or a `break` that no inner loop takes."""
    inner = None
    for line in filter(str.strip, body):
        if inner is None or _depth(line) <= inner:
            inner = _depth(line) if _LOOP.fullmatch(line) else None
            if inner is None and re.search(r"\b(continue|break);", line):
                return True
    return False


def _routed(found: re.Match[str]) -> str:
    operator, operand = found[1] or found[3], found[2] or found[4]
    return f'{{{{ ({operand}) | after("{operator}") }}}}' if operator else found[0]


def _with_loops_marked(lines: Sequence[str]) -> Iterator[str]:
    """Each tag has a line of its own, which Jinja drops whole."""
    ends: list[int] = []
    for at, line in enumerate(lines):
        if _LOOP.fullmatch(line) and "{{" in line and (end := _last_line(lines, at)) is not None:
            ends.append(end)
            yield "{% filter loop_or_block %}"
        yield line
        yield from ["{% endfilter %}"] * ends.count(at)


def _last_line(lines: Sequence[str], head: int) -> int | None:
    """Of a loop. None if its form is unusual, or if it begins and ends in different blocks of Jinja."""
    closing = " " * _depth(lines[head]) + "}"
    if lines[head].endswith(") {") and closing in lines[head:]:
        end = lines.index(closing, head)
    elif not lines[end := head + lines[head].endswith(")")].endswith(";"):
        return None
    open_blocks = 0
    for tag in re.findall(r"\{%[-+]? (\w+)", "\n".join(lines[head : end + 1])):
        if open_blocks == 0 and tag.startswith(("end", "el")):
            return None
        open_blocks += (tag in ("if", "for", "macro", "call", "filter")) - tag.startswith("end")
    return None if open_blocks else end


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
