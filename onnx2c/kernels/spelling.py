"""Operands and loops as C, with nothing written for a value that changes nothing. Every template can call these.

An operand is a number, or a C expression whose value is known only at run time.
"""

from __future__ import annotations

from collections.abc import Callable

ROLLED = "ONNX2C_ROLLED"
_INDENT = "    "


def plus(term: int | str) -> str:
    """Follows its left operand, as in `f"rows{plus(n)}"`."""
    return "" if term == 0 else f" + {term}"


def minus(term: int | str) -> str:
    if isinstance(term, int) and term < 0:
        return plus(-term)
    return "" if term == 0 else f" - {term}"


def times(factor: int | str) -> str:
    return "" if factor == 1 else f" * {factor}"


def over(divisor: int | str) -> str:
    return "" if divisor == 1 else f" / {divisor}"


def counted(
    index: str,
    end: int | str,
    *steps: str,
    first: int = 0,
    by: int = 1,
    pragma: str = ROLLED,
    is_index_read: bool = True,
    caller: Callable[[], str],
) -> str:
    """A loop of `index` up to `end`, or a block if that makes one trip. Its body must not `break` or `continue`.

    A template gives the body with `{% call counted("kx", taps, "w += 4") %}`. The `steps` follow each trip.
    """
    if isinstance(end, int) and 0 < end - first <= by:
        return _block([f"const int32_t {index} = {first};"] if is_index_read else [], caller(), steps)
    advance = f"{index}++" if by == 1 else f"{index} += {by}"
    return _loop(pragma, f"int32_t {index} = {first}; {index} < {end}; {', '.join([advance, *steps])}", caller())


def repeated(trips: int, start: str, test: str, *steps: str, counter: str = "", caller: Callable[[], str]) -> str:
    """Like `counted`, for a loop that counts its own way. A block needs no `start`, `test` or step of a `counter`."""
    if trips == 1:
        return _block([], caller(), steps)
    return _loop(ROLLED, f"{start}; {test}; {', '.join(filter(None, [counter, *steps]))}", caller())


def _loop(pragma: str, control: str, body: str) -> str:
    margin, head = _margin_around(body), f"{pragma} for ({control})".lstrip()
    return f"{margin}{head} {{\n{body}{margin}}}\n"


def _block(declarations: list[str], body: str, steps: tuple[str, ...]) -> str:
    margin = _margin_around(body)
    before = "".join(f"{margin}{_INDENT}{declaration}\n" for declaration in declarations)
    after = "".join(f"{margin}{_INDENT}{step};\n" for step in steps)
    return f"{margin}{{\n{before}{body}{after}{margin}}}\n"


def _margin_around(body: str) -> str:
    """Jinja drops the indentation of a tag, so a loop stands one level to the left of its body."""
    return " " * (len(body) - len(body.lstrip(" ")) - len(_INDENT))
