"""The homes of a model's arena and weights, according to a linker script."""

from __future__ import annotations

from pathlib import Path

from onnx2c.errors import UsageError, quoted
from onnx2c.integration.budget import Memory
from onnx2c.integration.firmware import Home, Report
from onnx2c.integration.request import KINDS, Model
from onnx2c.target.linker import Layout, LinkerSetup, Region, read_layout
from onnx2c.target.toolchain import ProbeError, Toolchain

_USUAL_SECTION = {"ram": ".bss", "flash": ".rodata"}


def find_homes(
    model: Model, toolchain: Toolchain | None, setup: LinkerSetup, report: Report
) -> tuple[dict[str, Home], tuple[Path, ...]]:
    """The homes, and the files that they were read from."""
    reason = "no linker script was found"
    if toolchain and setup.scripts:
        writable, constant = (tuple({_USUAL_SECTION[k]: 0, model.section(k) or _USUAL_SECTION[k]: 0}) for k in KINDS)
        script = " and ".join(Path(script).name for script in setup.scripts)
        try:
            layout = read_layout(toolchain, setup, writable, constant)
            return {kind: _home(model, kind, layout, script, report) for kind in KINDS}, layout.files
        except ProbeError as error:
            reason = f"{script} could not be read"
            if not all(kind in model.options for kind in KINDS):
                keywords = " and ".join(map(report.spell, KINDS))
                report.warn(f"no budget could be read from {script}, as {error}\nGive {keywords} for {model.name}.")
    for kind in KINDS:
        if f"{kind}_region" in model.settings:
            raise UsageError(
                f"{model.name}: {report.spell(kind + '_region')} needs a linker script, and {reason}. "
                f"Name it with {report.spell('linker_script')}."
            )
    return {kind: Home(reason, model.section(kind)) for kind in KINDS}, ()


def _home(model: Model, kind: str, layout: Layout, script: str, report: Report) -> Home:
    section = model.section(kind)
    region = layout.homes[section or _USUAL_SECTION[kind]]
    if section in layout.unplaced:
        where = f", so the linker puts it in {region.name}" if region else ""
        report.warn(f"{script} does not place the section {section} of {model.name}{where}. Add it to SECTIONS.")
    if name := model.settings.get(f"{kind}_region"):
        chosen = _named_region(name, layout, f"{model.name}: {script}")
        if section and region != chosen:
            raise UsageError(
                f"{model.name}: {script} puts the section {section} in {region.name if region else 'no region'}, "
                f"not in {chosen.name}. Correct the script, or drop {report.spell(kind + '_region')}."
            )
        if kind == "flash" and region != chosen:
            raise UsageError(
                f"{model.name}: the weights would not land in {chosen.name}. "
                f"Name a section of that region with {report.spell('weights_section')}."
            )
        region = chosen
    if region is None:
        return Home(f"{script} puts {section or _USUAL_SECTION[kind]} in no region", section)
    holds_firmware = any(region == layout.homes[usual] for usual in _USUAL_SECTION.values())
    return Home(Memory(f"region {region.name} of {script}", region.size, holds_firmware), section)


def _named_region(name: str, layout: Layout, owner: str) -> Region:
    for region in sorted(layout.regions, key=lambda region: region.name != name):
        if region.name.lower() == name.lower():
            return region
    known = ", ".join(f"{region.name} ({region.size:,} bytes)" for region in layout.regions)
    raise UsageError(f"{owner} has no region {quoted(name)}. Its regions are: {known}.")
