"""The build systems' private command: `cmake REQUEST RESULT`, `platformio REQUEST RESULT` or `verify ...`."""

from __future__ import annotations

import io
import json
import subprocess
import sys
from pathlib import Path

from onnx2c import options
from onnx2c.collector import collect_seldom
from onnx2c.errors import CompileError
from onnx2c.integration import environment
from onnx2c.integration.systems import cmake, platformio


def main() -> int:
    collect_seldom()
    command, *arguments = sys.argv[1:]
    if isinstance(sys.stderr, io.TextIOWrapper):  # the builds read UTF-8, and a pipe on Windows would get a code page
        sys.stderr.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        try:
            return _run(command, arguments)
        except environment.MissingPackages as missing:
            python = environment.private_python(missing.requirements)
            return subprocess.call([python, "-E", Path(__file__).with_name("__main__.py"), command, *arguments])
    except (CompileError, OSError) as error:
        print(f"onnx2c: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("onnx2c: interrupted", file=sys.stderr)
        return 130


def _needs_to_verify(model: Path, flags: list[str]) -> tuple[str, ...]:
    """With stages, ONNX Runtime is the reference whatever the formats are."""
    given = dict(flag.partition("=")[::2] for flag in flags)
    if given.keys().isdisjoint(map(options.flag, options.STAGE_OPTIONS)):
        return environment.needs(model, verifies=True)
    models = [model, *(Path(given[flag]) for flag in ("--before", "--after") if flag in given)]
    return *dict.fromkeys(need for path in models for need in environment.needs(path)), environment.ONNX_RUNTIME


def _run(command: str, arguments: list[str]) -> int:
    if command == "verify":
        environment.require(_needs_to_verify(Path(arguments[0]), arguments[1:]))
        return subprocess.call([sys.executable, "-m", "onnx2c", "verify", *arguments], cwd=environment.PACKAGE.parent)
    request, result = map(Path, arguments)
    answer = {"cmake": cmake.answer, "platformio": platformio.answer}[command]
    result.write_text(answer(json.loads(request.read_text("utf-8"), strict=False), result.parent), "utf-8")
    return 0
