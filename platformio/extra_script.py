"""Compiles the models of `custom_onnx2c_models` into the firmware. See docs/platformio.md.

This runs inside PlatformIO's Python, on every build and IDE refresh. It only describes the build to
onnx2c/integration/platformio.py, which runs in a process of its own, and adds the files that come back.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from SCons.Script import DefaultEnvironment, Import


def words(env, text):
    return [str(word).strip('"') for word in env.subst_list(text)[0]]


def describe(env, models):
    compiler, *arguments = words(env, "$CC")
    board = env.BoardConfig() if "BOARD" in env else None
    sizes = ("maximum_ram_size", "maximum_size")
    return {
        "models": models,
        "project_dir": env.subst("$PROJECT_DIR"),
        "compiler": [shutil.which(compiler, path=env["ENV"].get("PATH")) or compiler, *arguments],
        "flags": words(env, "$CFLAGS $CCFLAGS"),
        "board": board and {"id": env["BOARD"], "upload": {key: board.get(f"upload.{key}", 0) for key in sizes}},
    }


def generate(env, library, models, folder):
    request, result = folder / "request.json", folder / "result.json"
    folder.mkdir(parents=True, exist_ok=True)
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
    result = generate(env, library, models, folder)
    for line in result["lines"]:
        print(f"onnx2c: {line}")

    # Libraries that were found before this one have already copied the project's environment.
    for reader in (env, project, *(builder.env for builder in env.GetLibBuilders())):
        reader.AppendUnique(CPPPATH=[result["directory"]])
    if result["uses_float"]:
        project.AppendUnique(LIBS=["m"])
    for index, model in enumerate(result["models"]):
        builder = env.Clone()
        builder.Append(CCFLAGS=model["flags"])
        source_filter = [f"+<{source}>" for source in model["sources"]]
        builder.BuildSources(str(folder / f"objects{index}"), result["directory"], source_filter)


Import("env", "pio_lib_builder")
add_models(env, Path(pio_lib_builder.path))  # noqa: F821 (Import defines both)
