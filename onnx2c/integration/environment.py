"""Where onnx2c is installed, and a private environment for builds whose Python lacks its dependencies."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from onnx2c.errors import CompileError
from onnx2c.formats import is_tflite
from onnx2c.frontend.load.c_array import model_in_source
from onnx2c.limits import MOST_STORED_BYTES

PACKAGE = Path(__file__).resolve().parents[1]
COMPILER = tuple(Path(__file__).with_name("requirements.txt").read_text().split())
TFLITE_SCHEMA, ONNX_RUNTIME, LITERT = "tflite>=2.18", "onnxruntime>=1.20", "ai-edge-litert>=2.1"


class MissingPackages(Exception):
    """This Python cannot do the work: start again in one that has these requirements."""

    def __init__(self, requirements: tuple[str, ...]) -> None:
        self.requirements = requirements


def cmake_directory() -> Path:
    """The folder of onnx2cConfig.cmake. A checkout comes first, as an editable install's copy goes stale."""
    from importlib import metadata

    config = PACKAGE.parent / "cmake" / "onnx2cConfig.cmake"
    if not config.exists():
        config = next(Path(file.locate()) for file in metadata.files("onnx2c") or () if file.name == config.name)
    return config.resolve().parent


def needs(model: Path, *, verifies: bool = False) -> tuple[str, ...]:
    """A build needs only the packages for the formats that it has."""
    with contextlib.suppress(OSError, CompileError), model.open("rb") as file:  # the compiler reports those
        contents = file.read(MOST_STORED_BYTES)
        if is_tflite(model_in_source(contents, model.suffix) or contents):
            return (*COMPILER, TFLITE_SCHEMA, LITERT) if verifies else (*COMPILER, TFLITE_SCHEMA)
    return (*COMPILER, ONNX_RUNTIME) if verifies else COMPILER


def require(requirements: tuple[str, ...]) -> None:
    from importlib import metadata  # slow to import, and not needed for an unchanged model

    def release(version: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", version)]

    for name, least in (requirement.split(">=") for requirement in requirements):
        installed = next(iter(metadata.distributions(name=name)), None)
        if installed is None or release(installed.version) < release(least):
            raise MissingPackages(requirements)


def private_python(requirements: tuple[str, ...]) -> Path:
    """The Python of an environment with these requirements. It is made once, and shared by all of a user's builds."""
    cache = os.environ.get("ONNX2C_CACHE_DIR") or Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "onnx2c"
    )
    digest = hashlib.sha256(repr((requirements, sys.version, sys.base_prefix)).encode()).hexdigest()[:12]
    home = Path(cache, f"python-{digest}").resolve()
    as_typed = subprocess.list2cmdline if os.name == "nt" else shlex.join
    remedy = "Run these commands, then build again:" + "".join(
        f"\n  {as_typed(command)}" for command in _commands(home, requirements)
    )
    if Path(sys.prefix).resolve() == home:
        raise CompileError(f"the private environment is incomplete. {remedy}")
    if not _python(home).exists():
        print(f"onnx2c: installing {', '.join(requirements)} into {home}, once", flush=True)
        try:
            _create(home, requirements)
        except (OSError, subprocess.CalledProcessError) as error:
            cause = str(getattr(error, "output", error)).strip().splitlines()[-5:]
            raise CompileError("\n".join(["could not make a private environment:", *cause, remedy])) from None
    return _python(home)


def _python(home: Path) -> Path:
    return home / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def _commands(home: Path, requirements: tuple[str, ...]) -> list[list[str]]:
    # -E, because a PYTHONPATH would make pip skip what it finds there.
    return [
        [sys.executable, "-m", "venv", str(home)],
        [str(_python(home)), "-E", "-m", "pip", "install", *requirements],
    ]


def _create(home: Path, requirements: tuple[str, ...]) -> None:
    """Build it aside and move it in, so that neither an interrupted build nor a parallel one sees half of it."""
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent, ignore_cleanup_errors=True) as scratch:
        draft = Path(scratch, "python")
        for command in _commands(draft, requirements):
            subprocess.run(command, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        try:
            draft.rename(home)
        except OSError:
            if not _python(home).exists():  # or else a parallel build was first
                raise
