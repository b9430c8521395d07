"""Answers the request of platformio/extra_script.py, in JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx2c import names
from onnx2c.errors import UsageError, quoted
from onnx2c.integration import firmware
from onnx2c.integration.budget import Memory
from onnx2c.integration.cache import Cache
from onnx2c.integration.firmware import Home, Job, Report
from onnx2c.integration.request import KINDS, Dialect, Model, flag, parse_settings
from onnx2c.target.toolchain import Toolchain

DIALECT = Dialect(spell=flag, own={}, aliases={})
_BOARD_KEYS = {"ram": "maximum_ram_size", "flash": "maximum_size"}


def answer(request: Mapping[str, Any], folder: Path) -> str:
    report, cache = Report(DIALECT.spell), Cache(folder / "cache")
    toolchain = Toolchain.of(request["compiler"], request["flags"])
    models = [parse_line(line, Path(request["project_dir"])) for line in model_lines(request["models"])]
    output = folder / "generated"
    jobs = [Job(model, toolchain, {k: _home(model, k, request["board"]) for k in KINDS}, output) for model in models]
    built = firmware.build(jobs, cache, report)
    firmware.warn_of_soft_float(built, report)
    firmware.publish(built)
    cache.drop_unused()
    return json.dumps(
        {
            "lines": [*report.notes, *(f"warning: {warning}" for warning in report.warnings)],
            "directory": str(output),
            "models": [{"sources": one.compiled.manifest["sources"], "flags": one.flags} for one in built],
            "uses_float": any(one.compiled.manifest["uses_float"] for one in built),
        }
    )


def model_lines(text: str) -> list[str]:
    """PlatformIO's lists may also stand on one line, split by a comma and a space."""
    between = r"""\n|(?<=\.onnx)[,\s]+(?=[^\s,-][^,\n]*\.onnx)|,\s+(?=[^,="'\n]*\.onnx(?!\S*["']))"""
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
        options, settings = parse_settings(words, DIALECT)
    except UsageError as error:
        raise UsageError(f"custom_onnx2c_models, at {quoted(line)}: {error}") from None
    path = project / file.rstrip(",").strip("\"'")
    options["name"] = names.prefix(options["name"]) if "name" in options else names.model_name(path)
    return Model(path, options, settings)


def _home(model: Model, kind: str, board: Mapping[str, Any] | None) -> Home:
    if section := model.section(kind):
        return Home(f"the board does not say where the section {section} lies", section)
    key = _BOARD_KEYS[kind]
    if not board or not board["upload"].get(key):
        return Home(f"the board has no upload.{key}" if board else "there is no board")
    return Home(Memory(f"upload.{key} of board {board['id']}", int(str(board["upload"][key]), 0)))
