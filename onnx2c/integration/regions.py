"""What a memory region is, and whether an arena may lie in it, as far as its name and the linker's map tell."""

from __future__ import annotations

import re

from onnx2c.target.linker import MemoryMap, MemoryRegion

AT_NULL = "starts at address 0, where a tensor could not be told from a null pointer"

_FLASH = re.compile("flash|rom|(spi|xip)(?!.*ram)", re.IGNORECASE)
_RAM = re.compile("(?<!prog)(?<!pa)ram|cm|scratch", re.IGNORECASE)  # but not PROGRAM or PARAMETERS
_EXTERNAL = re.compile(r"sdram|psram|spi_?ram|hyper|ddr|ext(?!ra\b)|^eram|f[s]?mc", re.IGNORECASE)
_SET_ASIDE = re.compile(
    "share|shm|sh_mem|ipc|rsc|rpmsg|reserved|ret(ain|ention|ram)|backup|bkp|boot|cache|usb|otp|fuse|uicr", re.IGNORECASE
)
_STACK = re.compile(r"stack|(^|_)[mp]?sp(_|$)", re.IGNORECASE)
_HEAP = re.compile("heap|^_*end_*$", re.IGNORECASE)
_LENGTH = re.compile("size|len|min", re.IGNORECASE)
_START = re.compile("start|begin|base|^_*end_*$", re.IGNORECASE)


def is_flash(region: MemoryRegion) -> bool:
    """Scripts are careless with attributes, so the name counts first."""
    is_read_only = "r" in region.access and "w" not in region.access
    return bool(_FLASH.search(region.name)) or (is_read_only and not is_named_as_ram(region))


def is_named_as_ram(region: MemoryRegion) -> bool:
    return bool(_RAM.search(region.name))


def is_external(region: MemoryRegion) -> bool:
    """Such memory works only if the chip is fitted, and its controller has been set up."""
    return bool(_EXTERNAL.search(region.name))


def is_set_aside(region: MemoryRegion) -> bool:
    """Whether it is named for a purpose, such as talking to another core."""
    return bool(_SET_ASIDE.search(region.name.lower().replace("no_cache", "").replace("nocache", "")))


def is_ordinary_ram(region: MemoryRegion) -> bool:
    is_ram = is_named_as_ram(region) or "w" in region.access
    return is_ram and not (is_flash(region) or is_external(region) or is_set_aside(region))


def holds_heap(layout: MemoryMap, region: MemoryRegion) -> bool:
    """Whether the script's symbols put a heap there, which may grow past every section."""
    for name, address in _addresses(layout, _HEAP).items():
        inside = address if _START.search(name) else address - 1
        if region.holds(inside):
            return True
    return False


def holds_loose_stack(layout: MemoryMap, region: MemoryRegion) -> bool:
    """Whether a stack lies after the region's last section, where the linker would put the next one."""
    taken = max((end for end in layout.section_ends if region.holds(end - 1)), default=region.origin)
    return any(top > taken and region.holds(top - 1) for top in _addresses(layout, _STACK).values())


def obstacle_to_arena(layout: MemoryMap, region: MemoryRegion) -> str | None:
    """Why a section that is added to this region would not be safe. It completes "SCRATCH_Y ..."."""
    if is_flash(region):
        return "is not writable"
    if holds_loose_stack(layout, region):
        return "holds a stack, for which no section keeps room"
    if holds_heap(layout, region):
        return "gives its free part to the heap"
    for other in layout.regions:
        if other != region and other.overlaps(region) and _is_in_use(layout, other, apart_from=region):
            return f"overlaps {other.name}, which is in use"
    return AT_NULL if region.origin == 0 else None


def _is_in_use(layout: MemoryMap, region: MemoryRegion, apart_from: MemoryRegion) -> bool:
    """A region that only spans several others, for the sake of its name, is not."""
    if region in layout.homes.values():
        return True
    spans = region.size > apart_from.size
    return not spans and (holds_heap(layout, region) or any(region.holds(end - 1) for end in layout.section_ends))


def _addresses(layout: MemoryMap, kind: re.Pattern[str]) -> dict[str, int]:
    return {name: address for name, address in layout.symbols.items() if kind.search(name) and not _LENGTH.search(name)}
