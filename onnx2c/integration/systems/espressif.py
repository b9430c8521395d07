"""The memories of an ESP32, under ESP-IDF or PlatformIO.

Its script of sections is made late in the build, from the compiled libraries, so only that of the regions can be read.
The flash in it is the window of the MMU: what limits the firmware is its partition.
"""

from __future__ import annotations

import csv
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from onnx2c.errors import UsageError, quoted
from onnx2c.integration.job import Home, Memory, Partition, Report
from onnx2c.integration.request import KINDS, Model
from onnx2c.options import parse_size
from onnx2c.target.linker import LinkerSetup, read_layout
from onnx2c.target.toolchain import ProbeError, Toolchain

_SYSTEM_DATA = ("nvs", "nvs_keys", "ota", "phy", "coredump", "efuse")


def homes(model: Model, ram: Memory | str, flash: Memory | str, report: Report) -> dict[str, Home]:
    for key in model.settings:
        if key == "linker_script" or key.endswith("_region"):
            raise UsageError(
                f"{model.name}: {report.spell(key)} has no meaning on an ESP32. For an arena in PSRAM, give "
                f"{report.spell('arena_section')} .ext_ram.bss and {report.spell('ram')}."
            )
    return {
        kind: Home(f"the size of the section {section} is not known", section)
        if (section := model.section(kind))
        else Home(memory)
        for kind, memory in zip(KINDS, (ram, flash), strict=True)
    }


def idf_memories(description: Mapping[str, Any], toolchain: Toolchain | None) -> tuple[Memory | str, Memory | str]:
    """`description` is what project_include.cmake says of the build."""
    template, flash = (
        Path(description["memory_template"]),
        app_partition(Path(description["partitions"]), boots_factory=True),
    )
    if toolchain is None:
        return "the compiler is neither GCC nor Clang", flash
    includes = [f"-I{description['config_dir']}", f"-I{template.parents[1]}"]
    try:
        return static_ram(toolchain, toolchain.run("-E", "-P", "-x", "c", *includes, template).stdout), flash
    except ProbeError as error:
        return f"{template.name} could not be read: {error}", flash


def static_ram(toolchain: Toolchain, script: str) -> Memory | str:
    """From the text of memory.ld, whose assertions name symbols of the other script, and so are left out.

    It is `dram0_0_seg` on the older chips, and `sram_seg` or one of its halves on the newer.
    """
    commands = re.findall(r"\bMEMORY\s*{[^}]*}", re.sub(r"/\*.*?\*/", "", script, flags=re.DOTALL))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        Path(scratch, "memory.ld").write_text(_with_lengths_as_meant("\n".join(commands)), "utf-8")
        try:
            regions = read_layout(toolchain, LinkerSetup(Path(scratch), ("memory.ld",), (), ()), (), ()).regions
        except ProbeError as error:
            return f"memory.ld could not be read, as {error}"
    static = [region for region in regions if re.match("dram|sram", region.name)]
    if not static:
        return "memory.ld has no region of static RAM"
    largest = max(static, key=lambda region: region.size)
    return Memory(f"region {largest.name} of memory.ld", largest.size)


def _with_lengths_as_meant(memory: str) -> str:
    """Macros without parentheses turn the ESP32-P4's `END - START` into `END - BASE + CACHE`, which is too long."""
    return re.sub(r"(\borg *= *([^,\n]+?) *,\s*len *=[^\n]*- *)\2(?!\w)", r"\1(\2)", memory)


def app_partition(table: Path, name: str = "", *, boots_factory: bool = False) -> Memory | str:
    """The smallest partition that must hold the application: the one that it is flashed to, or a slot for updates.

    It is flashed to the partition of this name, or else to `factory` or `ota_0`. ESP-IDF prefers `factory`, and
    PlatformIO takes whichever comes first.
    """
    if not table.is_file():
        return f"the partition table {table.name} does not exist"
    apps = [row for row in _partitions(table) if row.is_app]
    if not apps:
        return f"{table.name} has no application partition"
    named = [row for row in apps if row.name == name]
    factory = [row for row in apps if boots_factory and row.subtype == "factory"]
    first = [row for row in apps if row.subtype in ("factory", "ota_0")]
    slots = [row for row in apps if row.subtype.startswith("ota_")]
    try:
        smallest = min([(named or factory or first or apps)[0], *slots], key=lambda row: parse_size(row.size))
    except UsageError:
        return f"the size of an application partition of {table.name} is not a number"
    return Memory(f"partition {smallest.name} of {table.name}", parse_size(smallest.size))


def data_partition(table: Path, name: str, keyword: str) -> Partition:
    rows = _partitions(table) if table.is_file() else ()
    usable = {row.name: row for row in rows if not row.is_app and row.subtype not in _SYSTEM_DATA}
    if name not in usable:
        raise UsageError(
            f"{keyword}: {table.name} has no data partition {quoted(name)} that is free for weights. "
            f"Add a line like `{name}, data, undefined, , 512K` to a custom partition table."
        )
    return Partition(name, parse_size(usable[name].size))


class _Row(NamedTuple):
    name: str
    is_app: bool
    subtype: str
    size: str


def _partitions(table: Path) -> Iterator[_Row]:
    lines = table.read_text("utf-8-sig", errors="replace").splitlines()
    for cells in csv.reader(line.partition("#")[0] for line in lines):
        if len(cells) >= 5:
            name, kind, subtype, _, size = (cell.strip() for cell in cells[:5])
            is_app = bool(re.fullmatch("app|(0x)?0+", kind.lower()))
            yield _Row(name, is_app, _app_subtype(subtype.lower()) if is_app else subtype, size)


def _app_subtype(text: str) -> str:
    """A table may give the number in place of the name."""
    if not re.fullmatch(r"0x[0-9a-f]+|0|[1-9]\d*", text):
        return text
    return {0: "factory", **{0x10 + slot: f"ota_{slot}" for slot in range(16)}}.get(int(text, 0), text)
