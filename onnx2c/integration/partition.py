"""The place in flash, apart from the firmware, to which the build's own tools write a model's weights file."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence
from itertools import combinations

from onnx2c.errors import BudgetError, UsageError, quoted
from onnx2c.integration import regions
from onnx2c.integration.job import Built, Partition, Report
from onnx2c.target.linker import MemoryMap, MemoryRegion

_ALIGNMENT = 16  # NAME_check_weights demands that on an ESP32-S3, and 8 elsewhere.
_WORDS_PER_LINE = 8


def in_linker_script(name: str, layout: MemoryMap | None, keyword: str) -> Partition:
    """`name` is that of a region, or an address. From an address, the partition runs to the end of its region."""
    if layout is None:
        raise UsageError(f"{keyword} needs a linker script that onnx2c can read.")
    if re.fullmatch(r"0[xX][0-9a-fA-F]+", name):
        address = int(name, 16)
        region = layout.region_at(address)
    else:
        region = next((region for region in layout.regions if region.name.lower() == name.lower()), None)
        address = region.origin if region else 0
    if region is None:
        known = ", ".join(f"{region.name} at {region.origin:#x}" for region in layout.regions)
        raise UsageError(
            f"{keyword} {quoted(name)} is neither a region of the linker script nor a hexadecimal address in one. "
            f"Its regions are: {known}."
        )
    if region == layout.homes[".bss"] or (regions.is_named_as_ram(region) and not regions.is_flash(region)):
        raise UsageError(f"{keyword} {name} lies in {region.name}, which is RAM. Name a part of the flash.")
    if address == region.origin and region == layout.stores[".rodata"]:
        raise UsageError(f"{keyword} {name} is where the firmware starts. Name another region, or an address after it.")
    return Partition(name, region.origin + region.size - address, address, is_linked=True)


def check_partitions(built: Sequence[Built], report: Report) -> None:
    """The models are those of one firmware."""
    keyword, spans = report.spell("weights_partition"), []
    for one in built:
        if not (partition := one.job.partition):
            continue
        name, size = one.job.model.name, one.compiled.manifest["weights_file"]["bytes"]
        if size > partition.size:
            raise BudgetError(
                f"{name}: its weights file has {size:,} bytes, and {keyword} {partition.name} has room for "
                f"{partition.size:,}. Make the partition larger.",
                "flash",
                size,
            )
        if (partition.address or 0) % _ALIGNMENT:
            raise UsageError(f"{name}: {keyword} {partition.name} must start at a multiple of {_ALIGNMENT}.")
        spans.append((name, partition, MemoryRegion(partition.name, partition.address or 0, size)))
    for (first, partition, span), (second, other, other_span) in combinations(spans, 2):
        if partition.name == other.name or (partition.address is not None and span.overlaps(other_span)):
            raise UsageError(f"the weights files of {first} and {second} would overlap. Give each its own {keyword}.")


def macro(prefix: str, partition: Partition) -> str:
    """The line of the header by which firmware finds the file."""
    if partition.address is None:
        label = "".join(c if re.match(r"[\w .-]", c, re.ASCII) else _escaped(c) for c in partition.name)
        return f'#define {prefix}_WEIGHTS_PARTITION "{label}"\n'
    return f"#define {prefix}_WEIGHTS_ADDRESS ((const void *){partition.address:#x}u)\n"


def _escaped(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode())


def output_section(name: str, partition: Partition, contents: bytes) -> str:
    """The file as data of the linker script, where no optimiser sees values that an update will replace."""
    words = [f"LONG({word:#x})" for (word,) in struct.iter_unpack("<I", contents)]
    lines = (" ".join(words[start : start + _WORDS_PER_LINE]) for start in range(0, len(words), _WORDS_PER_LINE))
    return f".onnx2c.{name}.weights {partition.address:#x} : {{\n    " + "\n    ".join(lines) + "\n  }"
