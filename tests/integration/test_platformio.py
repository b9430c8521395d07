"""The real `pio`, offline: the platform is the example's own, and SCons comes from PyPI."""

import json
import shutil
import sys
from importlib import metadata

import pytest
from integration.projects import (
    DIGITS,
    EXAMPLES,
    QEMU,
    ROOT,
    manifest,
    run,
    save_deep_model,
    save_scaling_model,
    write_files,
)


@pytest.fixture
def pio(tmp_path):
    major, minor, patch = map(int, metadata.version("scons").split("."))
    package = {"name": "tool-scons", "version": f"4.{major}{minor:02}{patch:02}.0"}
    record = {**package, "type": "tool", "spec": {"owner": "platformio", "name": "tool-scons"}}
    write_files(
        tmp_path / "core/packages/tool-scons",
        {
            "package.json": json.dumps(package),
            ".piopm": json.dumps(record),
            "scons.py": "import SCons.Script\nSCons.Script.main()\n",
        },
    )
    env = {
        "PLATFORMIO_CORE_DIR": str(tmp_path / "core"),
        "PLATFORMIO_WORKSPACE_DIR": str(tmp_path / "work space"),
        "PLATFORMIO_SETTING_ENABLE_TELEMETRY": "No",
        "PLATFORMIO_DISABLE_UPGRADE_CHECK": "true",
    }
    return lambda project, *words, **expect: run(
        sys.executable, "-m", "platformio", *words, cwd=project, env=env, **expect
    )


def create(tmp_path, settings, files):
    for part in ("board", "platformio"):
        shutil.copytree(EXAMPLES / part, tmp_path / part, ignore=shutil.ignore_patterns(".pio"))
    head = f"[env:qemu]\nplatform = symlink://../platformio/platform\nboard = mps2_an386\nlib_deps = symlink://{ROOT}\n"
    write_files(tmp_path / "my project", {"platformio.ini": head + settings, **files})
    return tmp_path / "my project"


def test_example_runs_on_qemu(pio):
    said = pio(EXAMPLES / "platformio", "run", "-t", "upload")
    assert "CPU cortex-m4, from the compiler's flags" in said
    assert "RAM budget 49,152 bytes: 65,536 in region RAM of link.ld" in said
    assert "10 of 10 correct" in said


def test_shrinking_the_board_changes_the_plan_then_fails(pio, tmp_path):
    main = {"src/main.c": "int main(void) { return 0; }"}
    project = create(tmp_path, "custom_onnx2c_models = deep.onnx --ram-reserve 1K\n", main)
    save_deep_model(project / "deep.onnx")
    board = tmp_path / "platformio/platform/boards/mps2_an386.json"
    original = board.read_text()
    pio(project, "run")
    roomy = manifest(tmp_path, "deep")["ram_bytes"]

    board.write_text(original.replace("65536", str(roomy - 1 + 1024)))
    pio(project, "run")
    assert manifest(tmp_path, "deep")["ram_bytes"] < roomy

    board.write_text(original.replace("65536", "2024"))
    said = pio(project, "run", fails=True)
    assert "RAM budget 1,000 bytes: 2,024 in upload.maximum_ram_size" in said
    assert "Linking" not in said


def test_headers_reach_libraries_tests_and_the_ide_and_edits_are_picked_up(pio, tmp_path):
    settings = f"""
build_type = debug
test_framework = custom
custom_onnx2c_models =
    my models/2x.onnx --name scale --share-arena both
    {DIGITS} --share-arena both ; unused, but linked
"""
    wrapper = """
    #include "scale.h"
    int scaled(void) {
        static scale_arena_t arena;
        scale_init(&arena);
        for (int i = 0; i < 4; i++) scale_input_x(&arena)[i] = 100.0f;
        return scale_run(&arena) ? -1 : (int)(scale_output_y(&arena)[0] + 0.5f);
    }
    """
    main = '#include <stdio.h>\n#include "digits.h"\n#include "wrap.h"\n'
    main += 'int main(void) { printf("%d", scaled()); return 0; }'
    runner = "from platformio.public import TestRunnerBase\nclass CustomTestRunner(TestRunnerBase): pass\n"
    files = {"lib/wrap/wrap.h": "int scaled(void);", "lib/wrap/wrap.c": wrapper, "src/main.c": main}
    project = create(tmp_path, settings, files | {"test/test_a/main.c": main, "test/test_custom_runner.py": runner})
    model = project / "my models/2x.onnx"
    model.parent.mkdir()
    save_scaling_model(model, 2)
    program = tmp_path / "work space/build/qemu/firmware.elf"

    compiled = pio(project, "run", "-v").split("arm-none-eabi-gcc ")
    assert [" -O2 " in line for line in compiled if " -c " in line and "generated/scale.c" in line] == [True]
    assert run(*QEMU, "-kernel", program) == "2"
    assert "Compiling" not in pio(project, "run")

    save_scaling_model(model, 7)
    pio(project, "test", "--without-uploading", "--without-testing")
    assert run(*QEMU, "-kernel", program) == "7"

    pio(project, "project", "metadata", "--json-output-path", tmp_path / "ide.json")
    folders = json.loads((tmp_path / "ide.json").read_text())["qemu"]["includes"]["build"]
    assert str(program.parent / "onnx2c-models/generated") in folders
