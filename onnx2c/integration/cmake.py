"""Answers the request that cmake/onnx2cGenerate.cmake writes, with a script for it to include."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnx2c import names
from onnx2c.errors import CompileError, UsageError, quoted
from onnx2c.integration import firmware, linker_script, zephyr
from onnx2c.integration.cache import Cache, compiler_files
from onnx2c.integration.cmake_target import CMakeTarget
from onnx2c.integration.firmware import Built, Job, Report
from onnx2c.integration.request import COMPILER_OPTIONS, Dialect, Model, command_line, flag, parse_settings
from onnx2c.target.linker import LinkerSetup

DIALECT = Dialect(
    spell=str.upper,
    own={**dict.fromkeys(["model", "target", "linker_script", "ram_region", "flash_region"]), "test": False},
    aliases={"DIMS": "dim"},
)


def answer(request: Mapping[str, Any], folder: Path) -> str:
    try:
        return _answer(request, folder)
    except CompileError as error:
        # The compiler's remedies name flags of the command line.
        keywords = {flag(key): DIALECT.spell(key) for key in COMPILER_OPTIONS} | {"--dim": "DIMS"}
        named = dict.fromkeys(word for word in re.findall(r"--[a-z-]+", str(error)) if word in keywords)
        if not named:
            raise
        hints = ", ".join(f"{word} is {keywords[word]}" for word in named)
        raise CompileError(f"{error}\nIn onnx2c_add_model(), {hints}.") from None


def _answer(request: Mapping[str, Any], folder: Path) -> str:
    report, cache = Report(DIALECT.spell), Cache(folder / "cache")
    board = zephyr.Board(request["zephyr"]) if request["zephyr"] else None
    watched = [*compiler_files()]
    firmwares: dict[object, list[Job]] = defaultdict(list)
    for call in request["calls"]:
        model = _model(call)
        target = CMakeTarget(call["target"], call["variables"], request["targets"])
        toolchain = target.toolchain()
        identity: object
        if board:
            homes, identity = board.homes(model, report), board
        else:
            setup = _linker_setup(model, target, Path(call["source_dir"]))
            homes, scripts = linker_script.find_homes(model, toolchain, setup, report)
            watched += scripts
            # Who will link a library is not known, so those with the same linker script count as one firmware.
            identity = model.settings.get("target") or setup.scripts or (target.name,)
        firmwares[identity].append(Job(model, toolchain, homes, folder / "generated" / target.name))

    built = [one for jobs in firmwares.values() for one in firmware.build(jobs, cache, report)]
    (board.warn if board else firmware.warn_of_soft_float)(built, report)
    watched += firmware.publish(built)  # so that a deleted file comes back
    cache.drop_unused()
    watched += (_listable(Path(file)) for one in built for file in one.compiled.inputs)
    return "".join(
        [
            *(_command("message", "STATUS", f"onnx2c: {note}") for note in report.notes),
            *(_command("message", "WARNING", f"onnx2c: {warning}") for warning in report.warnings),
            _command("_onnx2c_watch", *watched),
            *(_attach(one, link_math=board is None) for one in built),
            *(_test(one) for one in built if one.job.model.settings.get("test")),
        ]
    )


def _model(call: Mapping[str, str]) -> Model:
    try:
        options, settings = parse_settings(filter(None, call["arguments"].split(";")), DIALECT)
        if "model" not in settings:
            raise UsageError("MODEL is missing. Write onnx2c_add_model(<name> MODEL <file.onnx> TARGET <target>).")
    except UsageError as error:
        raise UsageError(f"{call['name']}: {error}") from None
    options["name"] = names.prefix(options.get("name", call["name"]))
    return Model(Path(call["source_dir"], settings["model"]), options, settings)


def _linker_setup(model: Model, target: CMakeTarget, source_dir: Path) -> LinkerSetup:
    setup = target.linker_setup()
    if "linker_script" not in model.settings:
        return setup
    script = (source_dir / model.settings["linker_script"]).resolve()
    if not script.is_file():
        raise UsageError(f"{model.name}: the LINKER_SCRIPT {script} does not exist.")
    return dataclasses.replace(setup, scripts=(str(script),), search_path=(*setup.search_path, str(script.parent)))


def _listable(file: Path) -> Path:
    """A model names its own files of weights, and CMake would split such a name or never see the file change."""
    if ";" in str(file) or "\\" in file.as_posix() or str(file).count("[") != str(file).count("]"):
        raise CompileError(
            f"CMake cannot watch {quoted(str(file))}, whose name has a semicolon, a backslash or a lone bracket. "
            "Save the model with its weights under another name."
        )
    return file


def _attach(one: Built, link_math: bool) -> str:
    libraries = ["m"] if link_math and one.job.toolchain and one.compiled.manifest["uses_float"] else []
    directory = one.job.directory
    lists = (";".join(items) for items in ([source.as_posix() for source in one.sources], one.flags, libraries))
    return _command("_onnx2c_attach", directory.name, directory, *lists)


def _test(one: Built) -> str:
    flags = [*(one.job.toolchain.flags if one.job.toolchain else ()), *one.flags]
    arguments = [one.job.model.path.as_posix(), *command_line(one.compiled.options), f"--cflags={shlex.join(flags)}"]
    target, name = one.job.directory.name, one.job.model.name
    return _command("_onnx2c_add_test", ".".join(dict.fromkeys(["onnx2c", target, name])), *arguments)


def _command(name: str, *arguments: str | Path) -> str:
    texts = (argument.as_posix() if isinstance(argument, Path) else argument for argument in arguments)
    quoted = ('"' + re.sub(r'[\\"$@]', r"\\\g<0>", text) + '"' for text in texts)
    return f"{name}({' '.join(quoted)})\n"
