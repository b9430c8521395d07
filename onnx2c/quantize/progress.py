"""How long work says what it is doing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Protocol, TypeVar

_Item = TypeVar("_Item")


class Reporter(Protocol):
    def __call__(self, text: str) -> None:
        """A step begins."""

    def over(self, text: str, items: Iterable[_Item], total: int) -> Iterable[_Item]:
        """A step that goes through so many items begins."""
