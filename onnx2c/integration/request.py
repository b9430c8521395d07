"""A model as the user asked for it. The keywords follow from the compiler's options, so every build has them all."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx2c.errors import UsageError, quoted
from onnx2c.options import FILE_OPTIONS, Options, flag, parse_size

KINDS = ("ram", "flash")

# Each setting with an empty value of its type: a collection takes several values, a bool takes none.
COMPILER_OPTIONS = {field.name: getattr(Options(), field.name) for field in dataclasses.fields(Options)}
del COMPILER_OPTIONS["like"]  # a build makes new firmware, and takes its CPU and budgets from that
_BUILD: dict[str, Any] = {
    "ram_reserve": None,
    "flash_reserve": None,
    "linker_script": None,
    "ram_region": None,
    "flash_region": None,
    "overflow_region": None,
    "arena_section": None,
    "weights_section": None,
    "share_arena": None,
    "compile_options": (),
}


@dataclass(frozen=True)
class SettingSyntax:
    """How one build system writes settings."""

    spell: Callable[[str], str]
    own: Mapping[str, Any]  # settings that only it has
    aliases: Mapping[str, str]


@dataclass(frozen=True)
class Model:
    path: Path
    options: dict[str, Any]  # keywords of `Options.parse`, with the name always among them
    settings: dict[str, Any]  # the rest

    @property
    def name(self) -> str:
        return str(self.options["name"])

    @property
    def compile_options(self) -> list[str]:
        return str(self.settings.get("compile_options", "")).replace('"', "").split()

    def section(self, kind: str) -> str | None:
        return self.settings.get("arena_section" if kind == "ram" else "weights_section")


def parse_settings(words: Iterable[str], syntax: SettingSyntax) -> tuple[dict[str, Any], dict[str, Any]]:
    """The compiler's options and the build's settings, from keywords that are each followed by their values."""
    known = {**COMPILER_OPTIONS, **_BUILD, **syntax.own}
    keywords = {syntax.spell(key): key for key in known} | dict(syntax.aliases)
    choices = f"The keywords are: {', '.join(sorted(keywords))}."
    groups: list[tuple[str, list[str]]] = []
    for word in words:
        if word == syntax.spell("like"):
            raise UsageError(
                f"{word} makes weights for firmware that is already built, so a build does not take it. Build with "
                f"{syntax.spell('weights_file')} or {syntax.spell('link_weights')}, and make an update with "
                "`onnx2c compile NEW.onnx --like NAME.json -o DIR`."
            )
        # Regions are often called RAM and FLASH, which are keywords too.
        is_region = groups and keywords[groups[-1][0]].endswith(("_region", "_partition")) and not groups[-1][1]
        if word in keywords and not is_region:
            groups.append((word, []))
        elif groups and (keywords[groups[-1][0]] == "compile_options" or not word.startswith("--")):
            groups[-1][1].append(word)
        else:
            raise UsageError(f"{quoted(word)} is not a keyword. {choices}")

    given: dict[str, Any] = {}
    for keyword, values in groups:
        key = keywords[keyword]
        if isinstance(known[key], Mapping | tuple):
            given[key] = " ".join([given.get(key, ""), *values]).strip()
            continue
        wanted = 0 if isinstance(known[key], bool) else 1
        if len(values) < wanted:
            raise UsageError(f"{keyword} needs a value.")
        if len(values) > wanted:
            raise UsageError(
                f"{keyword} takes {'one' if wanted else 'no'} value, and {quoted(values[wanted])} is not a keyword. "
                f"Put a value with spaces in double quotes. {choices}"
            )
        value = values[0].strip('"') if wanted else True
        if given.setdefault(key, value) != value:
            raise UsageError(f"{keyword} is given twice, with different values. Keep one.")
        if key.endswith("_section") and not re.fullmatch(r"[\w.$-]+", values[0].strip('"'), re.ASCII):
            raise UsageError(f"{keyword}: {quoted(values[0])} is not a section name. Write it like .dtcm_bss.")

    options = {key: value for key, value in given.items() if key in COMPILER_OPTIONS}
    Options.parse(**options)
    return options, {key: value for key, value in given.items() if key not in COMPILER_OPTIONS}


def parse_reserve(text: str, size: int) -> int:
    """Bytes, from a size or from a share of the memory such as `25%`."""
    if share := re.fullmatch(r"([0-9]{1,2}(?:\.[0-9]+)?)\s*%", text.strip()):
        return int(size * float(share[1]) / 100)
    try:
        return parse_size(text)
    except UsageError:
        raise UsageError(
            f"{quoted(text)} is not a reserve. Write a size such as 16K, or a share such as 25%."
        ) from None


def located(options: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The files that options name are found from the same folder as the model."""
    return {key: str(folder / value) if key in FILE_OPTIONS else value for key, value in options.items()}


def command_line(options: Mapping[str, Any]) -> list[str]:
    """The flags of `onnx2c compile` that give these options."""
    return [flag(key) if value is True else f"{flag(key)}={value}" for key, value in options.items()]
