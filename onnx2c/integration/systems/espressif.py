"""The memories of an ESP32, under ESP-IDF or PlatformIO.

Its script of sections is made late in the build, from the compiled libraries, so only that of the regions can be read.
The flash in it is the window of the MMU: what limits the firmware is its partition.
"""

from __future__ import annotations

import csv
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx2c.errors import UsageError
from onnx2c.integration.job import Home, Memory, Report
from onnx2c.integration.request import KINDS, Model
from onnx2c.options import parse_size
from onnx2c.target.linker import LinkerSetup, read_layout
from onnx2c.target.toolchain import ProbeError, Toolchain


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
    """From the description that project_include.cmake gives."""
    template, flash = Path(description["memory_template"]), app_partition(Path(description["partitions"]))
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
        Path(scratch, "memory.ld").write_text("\n".join(commands), "utf-8")
        try:
            regions = read_layout(toolchain, LinkerSetup(Path(scratch), ("memory.ld",), (), ()), (), ()).regions
        except ProbeError as error:
            return f"memory.ld could not be read, as {error}"
    static = [region for region in regions if re.match("dram|sram", region.name)]
    if not static:
        return "memory.ld has no region of static RAM"
    largest = max(static, key=lambda region: region.size)
    return Memory(f"region {largest.name} of memory.ld", largest.size)


def app_partition(table: Path, name: str = "") -> Memory | str:
    """The partition of this name, or else the one that the chip first boots from."""
    if not table.is_file():
        return f"the partition table {table.name} does not exist"
    lines = table.read_text("utf-8-sig", errors="replace").splitlines()
    rows = [[cell.strip() for cell in row] for row in csv.reader(line.partition("#")[0] for line in lines)]
    apps = [row for row in rows if len(row) >= 5 and row[1] in ("app", "0", "0x00")]
    chosen = [row for row in apps if row[0] == name] or [row for row in apps if row[2] in ("factory", "ota_0")] or apps
    if not chosen:
        return f"{table.name} has no application partition"
    try:
        return Memory(f"partition {chosen[0][0]} of {table.name}", parse_size(chosen[0][4]))
    except UsageError:
        return f"the size of partition {chosen[0][0]} of {table.name} is not a number"
