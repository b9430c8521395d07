"""A C file among others: what it shares with them, and which weights go in a second section."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Linkage:
    """Each definition is known here by its label."""

    exports: Mapping[str, str] = field(default_factory=dict)  # the symbols of those that other files use
    imports: Mapping[str, str] = field(default_factory=dict)  # the symbols of those that other files hold
    overflow: Collection[str] = ()  # the constants that go in the section NAME_OVERFLOW_SECTION

    def name_of(self, label: str) -> str:
        return self.imports.get(label) or self.exports.get(label) or label


ALONE = Linkage()
