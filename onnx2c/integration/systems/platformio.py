"""Answers the request of platformio/extra_script.py, in JSON."""

from __future__ import annotations

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from onnx2c import names
from onnx2c.errors import UsageError, quoted
from onnx2c.integration import firmware, flags, linker_script, serial_flash
from onnx2c.integration.cache import Cache
from onnx2c.integration.job import Home, Job, Memory, Report
from onnx2c.integration.publish import publish
from onnx2c.integration.request import KINDS, Model, SettingSyntax, located, parse_settings
from onnx2c.integration.systems import espressif
from onnx2c.options import flag
from onnx2c.target.linker import LinkerSetup
from onnx2c.target.toolchain import Toolchain

SYNTAX = SettingSyntax(spell=flag, own={}, aliases={})
_BOARD_KEYS = {"ram": "maximum_ram_size", "flash": "maximum_size"}


def answer(request: Mapping[str, Any], folder: Path) -> str:
    report, cache = Report(SYNTAX.spell), Cache(folder / "cache")
    toolchain = Toolchain.of(request["compiler"], request["flags"])
    models = [parse_line(line, Path(request["project_dir"])) for line in model_lines(request["models"])]
    if request["is_mbed"] and _overrules_fpu(toolchain):
        report.note("the models get -mfloat-abi=softfp, as Mbed OS itself is compiled for the FPU")
        models = [_with_fpu(model) for model in models]
    output = folder / "generated"
    system: Literal["esp-idf"] | None = "esp-idf" if request["partitions"] else None
    cached = serial_flash.of_chip(request["board"]["mcu"]) if request["board"] else None
    jobs = [
        Job(model, toolchain, _homes(model, toolchain, request, report), output, serial_flash=cached, system=system)
        for model in models
    ]
    built = firmware.build(jobs, cache, report)
    unflag = " and `build_unflags = -mfloat-abi=soft`" if "-mfloat-abi=soft" in toolchain.flags else ""
    flags.warn_of_soft_float(built, report, f"add `build_flags = {{flags}}`{unflag} to platformio.ini")
    publish(built)
    cache.drop_unused()
    option = ["-T"] if LinkerSetup.of(request["link_flags"], folder).takes_another_script else []
    return json.dumps(
        {
            "lines": [*report.notes, *(f"warning: {warning}" for warning in report.warnings)],
            "directory": str(output),
            "models": [
                {"sources": [s.name for s in one.sources], "flags": flags.extra_flags(one.job)} for one in built
            ],
            "link_flags": [word for one in built if one.linker_script for word in (*option, str(one.linker_script))],
            "needs_libm": any(map(flags.needs_libm, built)),
        }
    )


def model_lines(text: str) -> list[str]:
    """PlatformIO's lists may also stand on one line, split by a comma and a space."""
    suffix = r"\.(?:onnx|tflite|cc\b|cpp\b)"  # not .c or .h, in which the names of an LSTM's tensors may end
    after_suffix = r"(?:(?<=\.onnx)|(?<=\.tflite)|(?<=\.cc)|(?<=\.cpp))"
    # A path may hold spaces and a flag's value may hold commas, so a break counts only if another model follows it.
    after_path = rf"{after_suffix}[,\s]+(?=[^\s,-][^,\n]*{suffix})"
    after_flags = rf""",\s+(?=[^,="'\n]*{suffix}(?!\S*["']))"""
    between = rf"\n|{after_path}|{after_flags}"
    return list(filter(None, map(str.strip, re.split(between, text, flags=re.IGNORECASE))))


def parse_line(line: str, project: Path) -> Model:
    """A path, which may hold spaces without quotes, and then flags."""
    file, rest = re.split(r"(?:^|\s+)(?=--)|$", line, maxsplit=1)
    words = []
    for word in re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", rest):
        word = re.sub(r"'([^']*)'", r'"\1"', word)
        words += word.split("=", 1) if word.startswith("--") else [word]
    try:
        if not file:
            raise UsageError("a line starts with the model's file, and its flags stay on that line.")
        options, settings = parse_settings(words, SYNTAX)
    except UsageError as error:
        raise UsageError(f"custom_onnx2c_models, at {quoted(line)}: {error}") from None
    path = project / file.rstrip(",").strip("\"'")
    options["name"] = names.prefix(options["name"]) if "name" in options else names.model_name(path)
    return Model(path, located(options, project), settings)


def _overrules_fpu(toolchain: Toolchain) -> bool:
    """Arduino's Mbed boards give the flags of their precompiled OS, and PlatformIO adds a soft ABI after them.

    That OS turns the FPU on and saves its registers, so the model alone may use it.
    """
    abis = [flag.partition("=")[2] for flag in toolchain.flags if flag.startswith("-mfloat-abi=")]
    return "softfp" in abis and abis[-1] == "soft"


def _with_fpu(model: Model) -> Model:
    options = " ".join(["-mfloat-abi=softfp", *model.compile_options])
    return dataclasses.replace(model, settings=model.settings | {"compile_options": options})


def _homes(model: Model, toolchain: Toolchain, request: Mapping[str, Any], report: Report) -> dict[str, Home]:
    project, board = Path(request["project_dir"]), request["board"]
    setup = LinkerSetup.of(request["link_flags"], project)
    figures = {kind: _board_figure(kind, board) for kind in KINDS}
    if request["partitions"]:
        ram = _esp32_ram(toolchain, setup)
        if isinstance(ram, str):
            report.warn(f"{ram}. The board's figure counts RAM that only the heap can use, so give --ram.")
        known = [memory for memory in (ram, figures["ram"]) if isinstance(memory, Memory)]
        flash = espressif.app_partition(project / request["partitions"], board["app_partition"])
        return espressif.homes(model, min(known, key=lambda one: one.size) if known else ram, flash, report)
    setup = linker_script.chosen_setup(model, setup, project, report)
    return linker_script.find_homes(model, toolchain, setup, report, figures)[0]


def _esp32_ram(toolchain: Toolchain, setup: LinkerSetup) -> Memory | str:
    for script in setup.scripts:
        for path in (setup.directory / folder / script for folder in ("", *setup.search_path)):
            if re.fullmatch(r"memory\.ld|esp32\w*_out\.ld", path.name) and path.is_file():
                return espressif.static_ram(toolchain, path.read_text("utf-8", errors="replace"))
    return "no memory.ld was found"


def _board_figure(kind: str, board: Mapping[str, Any] | None) -> Memory | str:
    key = _BOARD_KEYS[kind]
    if not board or not board["upload"].get(key):
        return f"the board has no upload.{key}" if board else "there is no board"
    return Memory(f"upload.{key} of board {board['id']}", int(str(board["upload"][key]), 0))
