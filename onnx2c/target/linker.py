"""What a linker script offers, asked of the linker, so that INCLUDE, symbols and arithmetic all work."""

from __future__ import annotations

import functools
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from onnx2c.target.toolchain import ProbeError, Toolchain

_SEGMENT_ADDRESS = re.compile(r"-T(text|data|bss|\w+-segment)(=|$)")
_OPTION = re.compile(r"(-T|-L|--script|--library-path|--defsym)=?(.*)")


@dataclass(frozen=True)
class Region:
    name: str
    origin: int
    size: int

    def overlaps(self, other: Region) -> bool:
        return self.origin < other.origin + other.size and other.origin < self.origin + self.size


@dataclass(frozen=True)
class LinkerSetup:
    """The part of a link line that decides the memory layout."""

    directory: Path  # where the linker runs
    scripts: tuple[str, ...]
    search_path: tuple[str, ...]
    symbols: tuple[str, ...]

    @classmethod
    def of(cls, flags: Iterable[str], directory: Path) -> LinkerSetup:
        found: dict[str, list[str]] = {"-T": [], "-L": [], "--defsym": []}
        words = _linker_words(flags)
        for word in words:
            if (option := _OPTION.fullmatch(word)) and not _SEGMENT_ADDRESS.match(word):
                flag = {"--script": "-T", "--library-path": "-L"}.get(option[1], option[1])
                found[flag].append(option[2] or next(words, ""))
        return cls(directory, tuple(dict.fromkeys(found["-T"])), tuple(found["-L"]), tuple(found["--defsym"]))


@dataclass(frozen=True)
class Layout:
    regions: tuple[Region, ...]
    homes: dict[str, Region | None]  # where each section that we asked about lands
    unplaced: tuple[str, ...]  # those that the script never mentions
    files: tuple[Path, ...]  # the scripts and all that they include


@functools.cache
def read_layout(
    toolchain: Toolchain, setup: LinkerSetup, writable: tuple[str, ...], constant: tuple[str, ...]
) -> Layout:
    """Link one variable into each of these sections, and read the map."""
    sections = [*writable, *constant]
    with tempfile.TemporaryDirectory() as scratch:
        source, link_map = Path(scratch, "probe.c"), Path(scratch, "probe.map")
        source.write_text("".join(_probe(i, section, section in constant) for i, section in enumerate(sections)))
        options = [
            "--verbose",  # first, so that it names the scripts as they are opened
            *(f"-L{folder}" for folder in setup.search_path),
            *(f"--defsym={symbol}" for symbol in setup.symbols),
            *(f"--script={script}" for script in setup.scripts),
            f"-Map={link_map}",
            "--noinhibit-exec",
            "--orphan-handling=warn",
        ]
        try:
            done = toolchain.run(
                *("-nostdlib", "-fno-lto", "-fno-common", source, "-o", Path(scratch, "probe.elf")),
                *(word for option in options for word in ("-Xlinker", option)),
                directory=setup.directory,
            )
        except ProbeError as error:
            raise ProbeError(f"a trial link failed: {error}") from None
        text = link_map.read_text(errors="replace") if link_map.exists() else ""
    rows = re.findall(r"^([^\s*]\S*)\s+(0x\w+)\s+(0x\w+)", text.partition("Linker script and memory map")[0], re.M)
    regions = tuple(Region(name, int(origin, 16), int(size, 16)) for name, origin, size in rows)
    if not regions:
        raise ProbeError("the linker's map has no memory regions")
    addresses = {int(i): int(at, 16) for at, i in re.findall(r"^\s+(0x\w+)\s+onnx2c_probe_(\d+)$", text, re.M)}
    return Layout(
        regions,
        {section: _region_at(addresses.get(i), regions) for i, section in enumerate(sections)},
        tuple(section for section in sections if f"orphan section `{section}'" in done.stderr),
        tuple(setup.directory / name for name in re.findall(r"^opened script file (.+)$", done.stdout, re.M)),
    )


def _linker_words(flags: Iterable[str]) -> Iterator[str]:
    for flag in flags:
        if flag.startswith("-Wl,"):
            yield from flag.split(",")[1:]
        elif flag != "-Xlinker":
            yield flag


def _probe(index: int, section: str, constant: bool) -> str:
    return f'__attribute__((section("{section}"))) {"const " * constant}int onnx2c_probe_{index} = {int(constant)};\n'


def _region_at(address: int | None, regions: Iterable[Region]) -> Region | None:
    """The smallest region around an address: some scripts also declare one that spans several."""
    around = [region for region in regions if address is not None and 0 <= address - region.origin < region.size]
    return min(around, key=lambda region: region.size, default=None)
