"""Compiles the models of `custom_onnx2c_models` into the firmware. See docs/guides/builds/platformio.md.

This runs inside PlatformIO's Python, on every build and IDE refresh. It only describes the build to
onnx2c/integration/systems/platformio.py, which runs in a process of its own, and adds the files that come back.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from platformio.package.lockfile import LockFile
from SCons.Script import DefaultEnvironment, Import


def words(env, text):
    return [str(word).strip('"') for word in env.subst_list(text)[0]]


def make_now(node):
    """Builders preprocess some linker scripts late in the build, and we need them first.

    One that waits for more than its sources, such as compiled code, is left alone.
    """
    if node.has_builder() and not node.depends:
        for source in node.sources:
            make_now(source)
        Path(node.abspath).parent.mkdir(parents=True, exist_ok=True)
        node.get_executor().get_action_list()[0]([node], node.sources, node.get_build_env(), show=False)


def link_flags(env):
    """As PlatformIO will put them together, less the objects and libraries."""
    flags = [f"-L{env.Dir(env.subst(str(folder))).abspath}" for folder in env.Flatten(env.get("LIBPATH", []))]
    flags += [env.subst(str(flag)).replace('"', "") for flag in env.Flatten(env.get("LINKFLAGS", []))]
    if env.get("LDSCRIPT_PATH") and not any("-Wl,-T" in flag for flag in flags):
        (script,) = env.Flatten([env["LDSCRIPT_PATH"]])
        script = env.subst(getattr(script, "abspath", script)).strip('"')
        make_now(env.File(str(Path(env.subst("$BUILD_DIR"), script))))
        flags = ["-T", script, f"-L{env.subst('$BUILD_DIR')}", *flags]
    return flags


def describe(env, models):
    compiler, *arguments = words(env, "$CC")
    board = env.BoardConfig() if "BOARD" in env else None
    sizes = ("maximum_ram_size", "maximum_size")
    project = DefaultEnvironment()
    return {
        "models": models,
        "project_dir": env.subst("$PROJECT_DIR"),
        "compiler": [shutil.which(compiler, path=env["ENV"].get("PATH")) or compiler, *arguments],
        "flags": words(env, "$CFLAGS $CCFLAGS"),
        "link_flags": link_flags(project),
        "is_mbed": "ARDUINO_ARCH_MBED" in env.subst("$_CPPDEFFLAGS"),
        "partitions": project.subst("$PARTITIONS_TABLE_CSV"),
        "board": board
        and {
            "id": env["BOARD"],
            "mcu": board.get("build.mcu", ""),
            "upload": {key: board.get(f"upload.{key}", 0) for key in sizes},
            "app_partition": board.get("build.app_partition_name", ""),
        },
    }


def generate(env, library, models, folder):
    request, result = folder / "request.json", folder / "result.json"
    request.write_text(json.dumps(describe(env, models)), "utf-8")
    python = env.GetProjectOption("custom_onnx2c_python", "") or env.subst("$PYTHONEXE")
    # -E, because PlatformIO puts its own packages on PYTHONPATH.
    command = [python, "-E", library / "onnx2c/integration/__main__.py", "platformio", request, result]
    sys.stdout.flush()
    try:
        status = subprocess.call(command, cwd=env.subst("$PROJECT_DIR"))
    except OSError as error:
        status = 1
        print(f"onnx2c: could not run {python}: {error.strerror}. Check custom_onnx2c_python.", file=sys.stderr)
    if status:
        env.Exit(1)
    return json.loads(result.read_text("utf-8"))


def add_models(env, library):
    project = DefaultEnvironment()
    if project.get("ONNX2C_DONE") or env.IsCleanTarget():
        return
    project["ONNX2C_DONE"] = True
    models = env.GetProjectOption("custom_onnx2c_models", "")
    if not models.strip():
        print("onnx2c: no models. List them under custom_onnx2c_models in platformio.ini.")
        return

    folder = Path(env.subst("$BUILD_DIR"), "onnx2c-models")
    folder.mkdir(parents=True, exist_ok=True)
    with LockFile(str(folder)):  # the IDE refreshes its index while a build runs
        result = generate(env, library, models, folder)
    for line in result["lines"]:
        print(f"onnx2c: {line}")

    # Libraries that were found before this one have already copied the project's environment.
    for reader in (env, project, *(builder.env for builder in env.GetLibBuilders())):
        reader.AppendUnique(CPPPATH=[result["directory"]])
    if result["needs_libm"]:
        project.AppendUnique(LIBS=["m"])
    project.Append(LINKFLAGS=result["link_flags"])
    for index, model in enumerate(result["models"]):
        builder = env.Clone()
        builder.Append(CCFLAGS=model["flags"])
        source_filter = [f"+<{source}>" for source in model["sources"]]
        builder.BuildSources(str(folder / f"objects{index}"), result["directory"], source_filter)


Import("env", "pio_lib_builder")
add_models(env, Path(pio_lib_builder.path))  # noqa: F821 (Import defines both)
