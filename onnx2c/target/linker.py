"""What a linker script offers, asked of the linker, so that INCLUDE, symbols and arithmetic all work."""

from __future__ import annotations

import contextlib
import functools
import re
import struct
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from onnx2c.target.toolchain import ProbeError, Toolchain

_SEGMENT_ADDRESS = re.compile(r"-T(text|data|bss|\w+-segment)(=|$)")
_OPTION = re.compile(r"(-T|-L|--script|--library-path|--defsym|--default-script|-dT)=?(.*)")
_STACK_OR_HEAP = re.compile(r"stack|heap|sp_*$|^_*end_*$", re.IGNORECASE)
_LONG_OPTIONS = {"--script": "-T", "--library-path": "-L", "--default-script": "-dT"}


@dataclass(frozen=True)
class MemoryRegion:
    name: str
    origin: int
    size: int
    access: str = field(default="", compare=False)  # such as "xrw", or empty if the script does not say

    def holds(self, address: int) -> bool:
        return self.origin <= address < self.origin + self.size

    def overlaps(self, other: MemoryRegion) -> bool:
        return self.origin < other.origin + other.size and other.origin < self.origin + self.size


@dataclass(frozen=True)
class LinkerSetup:
    """The part of a link line that decides the memory layout."""

    directory: Path  # where the linker runs
    scripts: tuple[str, ...]
    search_path: tuple[str, ...]
    symbols: tuple[str, ...]
    default_script: str = ""  # read last, and only if each of `scripts` is an addition that ends in INSERT
    specs: tuple[str, ...] = ()  # GCC's flags of that name, which may add to the search path

    @property
    def title(self) -> str:
        return " and ".join(
            dict.fromkeys(Path(script).name for script in (*self.scripts, self.default_script) if script)
        )

    @property
    def takes_another_script(self) -> bool:
        """Whether one more -T would add to the layout. If not, it would turn off a default script."""
        return bool(self.scripts) and not self.default_script

    @classmethod
    def of(cls, flags: Iterable[str], directory: Path) -> LinkerSetup:
        found: dict[str, list[str]] = {"-T": [], "-L": [], "--defsym": [], "-dT": []}
        flags = list(flags)
        words = _linker_words(flags)
        for word in words:
            if (option := _OPTION.fullmatch(word)) and not _SEGMENT_ADDRESS.match(word):
                found[_LONG_OPTIONS.get(option[1], option[1])].append(option[2] or next(words, ""))
        scripts, default = tuple(dict.fromkeys(found["-T"])), "".join(found["-dT"][-1:])
        specs = tuple(dict.fromkeys(f"-{flag.lstrip('-')}" for flag in flags if re.match("--?specs=", flag)))
        return cls(directory, scripts, tuple(found["-L"]), tuple(found["--defsym"]), default, specs)


@dataclass(frozen=True)
class MemoryMap:
    regions: tuple[MemoryRegion, ...]
    homes: dict[str, MemoryRegion | None]  # where each section that we asked about lands
    stores: dict[str, MemoryRegion | None]  # where the image holds its contents, if it does
    unplaced: tuple[str, ...]  # those that the script never mentions
    mentioned: frozenset[str]  # the names in its patterns of input sections
    symbols: dict[str, int]  # that the script defines
    section_ends: tuple[int, ...]  # of the output sections that take memory
    files: tuple[Path, ...]  # the scripts and all that they include

    def region_at(self, address: int) -> MemoryRegion | None:
        return _region_at(address, self.regions)


@functools.cache
def read_layout(
    toolchain: Toolchain, setup: LinkerSetup, writable: tuple[str, ...], constant: tuple[str, ...]
) -> MemoryMap:
    """Link one variable into each of these sections, and read the map."""
    sections = [*writable, *constant]
    probes = "".join(_probe(index, section, section in constant) for index, section in enumerate(sections))
    done, text, image = _trial_link(toolchain, setup, probes)
    # The map gives no address for a symbol under PROVIDE until something asks for it, as start-up code would.
    if provided := re.findall(r"\[!provide\]\s+PROVIDE\w* \((\w+) = ", text):
        with contextlib.suppress(ProbeError):
            done, text, image = _trial_link(toolchain, setup, probes, filter(_STACK_OR_HEAP.search, provided))
    table, _, placement = text.partition("Linker script and memory map")
    rows = re.findall(r"^([^\s*]\S*)\s+(0x\w+)\s+(0x\w+) *(\w*)", table, re.M)
    regions = tuple(MemoryRegion(name, int(origin, 16), int(size, 16), access) for name, origin, size, access in rows)
    if not regions:
        raise ProbeError("the linker's map has no memory regions")
    found = re.findall(r"^\s+(0x\w+)\s+onnx2c_probe_(\d+)$", placement, re.M)
    addresses = dict.fromkeys(sections) | {sections[int(index)]: int(address, 16) for address, index in found}
    assigned = re.findall(r"^\s+(0x\w+)\s+(?:PROVIDE\w* \()?(\w+) = ", placement, re.M)
    outputs = re.findall(r"^(?!\.debug|\.comment|\.\w+\.attributes)\S+\s+(0x\w+) +(0x\w+)", placement, re.M)
    return MemoryMap(
        regions,
        {section: _region_at(address, regions) for section, address in addresses.items()},
        {section: _region_at(_load_address(image, address), regions) for section, address in addresses.items()},
        tuple(section for section in sections if f"orphan section `{section}'" in done.stderr),
        frozenset(name for line in re.findall(r"^ \S*\(.*", placement, re.M) for name in re.findall(r"[\w.]+", line)),
        {name: int(address, 16) for address, name in assigned},
        tuple(int(address, 16) + int(size, 16) for address, size in outputs if int(size, 16)),
        tuple(setup.directory / name for name in re.findall(r"^opened script file (.+)$", done.stdout, re.M)),
    )


def _trial_link(
    toolchain: Toolchain, setup: LinkerSetup, code: str, wanted: Iterable[str] = ()
) -> tuple[subprocess.CompletedProcess[str], str, bytes]:
    """The linker's messages, its map and the program. The symbols in `wanted` count as used."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        source, link_map, program = (Path(scratch, f"probe.{suffix}") for suffix in ("c", "map", "elf"))
        source.write_text(code)
        options = [
            "--verbose",  # first, so that it names the scripts as they are opened
            *(f"-L{folder}" for folder in setup.search_path),
            *(f"--defsym={symbol}" for symbol in setup.symbols),
            *(f"--undefined={symbol}" for symbol in wanted),
            *([f"--default-script={setup.default_script}"] if setup.default_script else []),
            f"-Map={link_map}",
            "--noinhibit-exec",
            "--no-gc-sections",
            "--orphan-handling=warn",
        ]
        try:
            done = toolchain.run(
                *(*setup.specs, "-nostdlib", "-fno-lto", "-fno-common", str(source), "-o", str(program)),
                *(word for option in options for word in ("-Xlinker", option)),
                *(word for script in setup.scripts for word in ("-T", script)),
                directory=setup.directory,
            )
        except ProbeError as error:
            raise ProbeError(f"a trial link failed: {error}") from None
        text = link_map.read_text(errors="replace") if link_map.exists() else ""
        return done, text, program.read_bytes() if program.exists() else b""


def _load_address(elf: bytes, address: int | None) -> int | None:
    """Where the image holds the byte at this address, by the program headers of a 32-bit little-endian ELF file."""
    if address is None or not elf.startswith(b"\x7fELF\x01\x01"):
        return None
    table, entry_bytes, count = struct.unpack_from("<I10xHH", elf, 28)
    for entry in range(table, table + count * entry_bytes, entry_bytes):
        kind, _, virtual, physical, stored_bytes = struct.unpack_from("<5I", elf, entry)
        if kind == 1 and 0 <= address - virtual < stored_bytes:  # PT_LOAD
            return int(physical + address - virtual)
    return None


def _linker_words(flags: Iterable[str]) -> Iterator[str]:
    for flag in flags:
        if flag.startswith("-Wl,"):
            yield from flag.split(",")[1:]
        elif flag != "-Xlinker":
            yield flag


def _probe(index: int, section: str, constant: bool) -> str:
    c_type = "const int" if constant else "int"
    return f'__attribute__((section("{section}"))) {c_type} onnx2c_probe_{index} = {int(constant)};\n'


def _region_at(address: int | None, regions: Iterable[MemoryRegion]) -> MemoryRegion | None:
    """The smallest region around an address: some scripts also declare one that spans several."""
    around = [region for region in regions if address is not None and region.holds(address)]
    return min(around, key=lambda region: region.size, default=None)
