"""The one rule that turns names from a model into C identifiers."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

LONGEST = 48

# Keywords of C and C++, and the lower-case macros of their standard headers and of GCC.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm assert auto bitand bitor bool break case catch char char8_t char16_t char32_t
    class co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto
    i386 if imaginary inline int linux long math_errhandling mutable namespace new noexcept noreturn not not_eq nullptr
    operator or or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast stderr stdin stdout struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile wchar_t while xor
    xor_eq""".split()  # noqa: SIM905
)


def word(text: str) -> str:
    """Letters and digits without their accents, with one underscore for each run of anything else."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")[:LONGEST].rstrip("_") or "unnamed"


def identifier(text: str) -> str:
    """A `word` that can stand alone in C and C++."""
    name = word(text)
    if name[0].isdigit():
        return f"n{name}"
    is_taken = name in _RESERVED or re.fullmatch(r"NULL|EOF|NAN|INFINITY|\w+_t|[A-Z0-9_]+_(MAX|MIN)", name)
    return f"{name}_v" if is_taken else name


def model_name(path: str | os.PathLike[str]) -> str:
    return identifier(Path(path).stem)


def distinct(names: Iterable[str], suffixes: tuple[str, ...] = ()) -> list[str]:
    """Number the names that would collide in any letter case, by themselves or with one of `suffixes` added."""
    taken: set[str] = set()
    numbers: dict[str, int] = {}
    chosen = []
    for name in names:
        candidate = name
        while (forms := {(candidate + suffix).lower() for suffix in ("", *suffixes)}) & taken:
            numbers[name] = numbers.get(name, 1) + 1
            candidate = f"{name}_{numbers[name]}"
        taken |= forms
        chosen.append(candidate)
    return chosen
