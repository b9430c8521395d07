"""Answers the request that cmake/onnx2cGenerate.cmake writes, with a script for it to include."""

from __future__ import annotations

import dataclasses
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from onnx2c import names
from onnx2c.errors import CompileError, UsageError, quoted
from onnx2c.integration import firmware, flags, linker_script, serial_flash
from onnx2c.integration.cache import Cache, compiler_files, digests
from onnx2c.integration.job import Built, Job, Report
from onnx2c.integration.partition import in_linker_script
from onnx2c.integration.publish import publish
from onnx2c.integration.request import COMPILER_OPTIONS, Model, SettingSyntax, command_line, located, parse_settings
from onnx2c.integration.systems import espressif, zephyr
from onnx2c.integration.systems.cmake_target import CMakeTarget
from onnx2c.options import flag

SYNTAX = SettingSyntax(
    spell=str.upper,
    own={"model": None, "target": None, "test": False, "weights_partition": None},
    aliases={"DIMS": "dim"},
)
_FPU_REMEDY = "put {flags} in CMAKE_C_FLAGS, for the start-up code and the RTOS too, and drop any -mfloat-abi=soft"


def answer(request: Mapping[str, Any], folder: Path) -> str:
    try:
        return _answer(request, folder)
    except CompileError as error:
        # The compiler's remedies name flags of the command line.
        keywords = {flag(key): SYNTAX.spell(key) for key in COMPILER_OPTIONS} | {"--dim": "DIMS"}
        named = dict.fromkeys(word for word in re.findall(r"--[a-z-]+", str(error)) if word in keywords)
        if not named:
            raise
        hints = ", ".join(f"{word} is {keywords[word]}" for word in named)
        raise CompileError(f"{error}\nIn onnx2c_add_model(), {hints}.") from None


def _answer(request: Mapping[str, Any], folder: Path) -> str:
    report, cache = Report(SYNTAX.spell), Cache(folder / "cache")
    board = zephyr.ZephyrBoard(request["zephyr"]) if request["zephyr"] else None
    watched = [*compiler_files()]
    firmwares: dict[object, list[Job]] = defaultdict(list)
    targets = {}
    for call in request["calls"]:
        model = _model(call)
        targets[call["target"]] = CMakeTarget(call["target"], call["variables"], request["targets"]).configurations()
        target = next(iter(targets[call["target"]].values()))  # one set of files serves every configuration
        toolchain = target.toolchain()
        identity: object = None
        label, keyword = model.settings.get("weights_partition"), report.spell("weights_partition")
        if board:
            homes = board.homes(model, report)
            place = board.partition(label, report) if label else None
            cached = serial_flash.of_zephyr_board(board.config)
        elif chip := request["esp_idf"]:
            homes = espressif.homes(model, *espressif.idf_memories(chip, toolchain), report)
            place = espressif.data_partition(Path(chip["partitions"]), label, keyword) if label else None
            cached = serial_flash.of_idf_chip(chip)
        else:
            setup = linker_script.chosen_setup(model, target.linker_setup(), Path(call["source_dir"]), report)
            homes, scripts = linker_script.find_homes(model, toolchain, setup, report, limits={})
            place = in_linker_script(label, linker_script.usual_layout(toolchain, setup), keyword) if label else None
            cached = serial_flash.of_pico_target(target.variables["PICO_PLATFORM"], setup.scripts)
            watched += scripts
            # Who will link a library is not known, so those with the same linker script count as one firmware.
            identity = model.settings.get("target") or setup.scripts or (target.name,)
        job = Job(model, toolchain, homes, folder / "generated" / target.name, place, serial_flash=cached)
        job = dataclasses.replace(job, system="zephyr" if board else "esp-idf" if request["esp_idf"] else None)
        if board:
            board.require_saved_registers(job, report)
        firmwares[identity].append(job)

    built = [one for jobs in firmwares.values() for one in firmware.build(jobs, cache, report)]
    if board:
        board.warn(built, report)
    else:
        flags.warn_of_soft_float(built, report, _FPU_REMEDY)
    generated = publish(built)
    cache.drop_unused()
    inputs = {_listable(file): digest for one in built for file, digest in one.compiled.inputs.items()}
    checked = inputs | {Path(file): digest for file, digest in digests(generated).items()}
    lines = (_command("_onnx2c_expect", file, digest or "") for file, digest in checked.items())
    (folder / "digests.cmake").write_text("".join(lines), "utf-8")
    return "".join(
        [
            *(_command("message", "STATUS", f"onnx2c: {note}") for note in report.notes),
            *(_command("message", "WARNING", f"onnx2c: {warning}") for warning in report.warnings),
            # Ninja refuses a file that is named twice, as by two paths with `..` in them.
            _command(
                "_onnx2c_watch", *dict.fromkeys(file.parent.resolve() / file.name for file in [*watched, *inputs])
            ),
            _command("_onnx2c_add_refresh", *generated),
            *(_attach(one, targets[one.job.directory.name], link_math=board is None) for one in built),
            _flash_weights(built),
            *(_test(one, targets[one.job.directory.name]) for one in built if one.job.model.settings.get("test")),
        ]
    )


def _model(call: Mapping[str, str]) -> Model:
    try:
        options, settings = parse_settings(filter(None, call["arguments"].split(";")), SYNTAX)
        if "model" not in settings:
            raise UsageError("MODEL is missing. Write onnx2c_add_model(<name> MODEL <file.onnx> TARGET <target>).")
    except UsageError as error:
        raise UsageError(f"{call['name']}: {error}") from None
    options["name"] = names.prefix(options.get("name", call["name"]))
    if "weights_partition" in settings:
        options["weights_file"] = True
    return Model(Path(call["source_dir"], settings["model"]), located(options, Path(call["source_dir"])), settings)


def _listable(name: str) -> Path:
    """A model names its own files of weights, and CMake would split such a name or never see the file change."""
    file = Path(name)
    if ";" in name or "\\" in file.as_posix() or name.count("[") != name.count("]"):
        raise CompileError(
            f"CMake cannot watch {quoted(name)}, whose name has a semicolon, a backslash or a lone bracket. "
            "Save the model with its weights under another name."
        )
    return file


def _attach(one: Built, configurations: Mapping[str, CMakeTarget], link_math: bool) -> str:
    libraries = ["-lm"] if link_math and flags.needs_libm(one) else []
    if "second_stack_bytes" in one.compiled.manifest:
        libraries.append("$<TARGET_NAME_IF_EXISTS:pico_multicore>")
    if one.linker_script:
        path, setup = one.linker_script.as_posix(), next(iter(configurations.values())).linker_setup()
        item = f'-T"{path}"' if setup.takes_another_script else path
        libraries.append(f"$<BUILD_INTERFACE:{item}>")
    options = _for_each(configurations, one.job, flags.extra_flags)
    lists = (";".join(items) for items in ([source.as_posix() for source in one.sources], options, libraries))
    return _command("_onnx2c_attach", one.job.directory.name, one.job.directory, *lists, one.linker_script or "")


def _flash_weights(built: Iterable[Built]) -> str:
    """Hand the weights files to ESP-IDF's or Zephyr's tools. Only Zephyr's partitions have addresses."""
    commands, placed = [], list[str | Path]()
    for one in built:
        partition = one.job.partition
        if partition and partition.address is None:
            commands.append(_command("esptool_py_flash_to_partition", "flash", partition.name, one.weights_file))
        elif partition and not partition.is_linked:
            placed += [f"{partition.address:#x}", one.weights_file]
    return _command("_onnx2c_zephyr_flash", *placed) if placed else "".join(commands)


def _test(one: Built, configurations: Mapping[str, CMakeTarget]) -> str:
    cpu = one.compiled.options["cpu"]
    c_flags = "".join(_for_each(configurations, one.job, lambda job: [shlex.join(flags.verifier_flags(job, cpu))]))
    arguments = [one.job.model.path.as_posix(), *command_line(one.compiled.options), f"--cflags={c_flags}"]
    target, name = one.job.directory.name, one.job.model.name
    return _command("_onnx2c_add_test", ".".join(dict.fromkeys(["onnx2c", target, name])), *arguments)


def _for_each(configurations: Mapping[str, CMakeTarget], job: Job, texts: Callable[[Job], Iterable[str]]) -> list[str]:
    """The texts of each configuration, under a generator expression that selects it."""
    return [
        f"$<$<CONFIG:{name}>:{text}>" if name else text
        for name, target in configurations.items()
        for text in texts(dataclasses.replace(job, toolchain=target.toolchain()))
    ]


def _command(name: str, *arguments: str | Path) -> str:
    texts = (argument.as_posix() if isinstance(argument, Path) else argument for argument in arguments)
    quoted = ('"' + re.sub(r'[\\"$@]', r"\\\g<0>", text) + '"' for text in texts)
    return f"{name}({' '.join(quoted)})\n"
