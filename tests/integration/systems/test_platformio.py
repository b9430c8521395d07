"""The real `pio`, offline: the platform is the example's own, and SCons comes from PyPI."""

import json
import re
import shutil
import sys
import textwrap
from importlib import metadata

import pytest
from integration.projects import (
    COPYING_SCRIPT,
    DIGITS,
    EXAMPLES,
    PRINT_SCALED,
    QEMU,
    ROOT,
    manifest,
    run,
    save_deep_model,
    save_scaling_model,
    save_table_model,
    write_files,
)
from integration.test_esp32 import compiler
from tflite_files import classifier, streaming_convolution

from onnx2c.verify.xtensa.sources import flags_with_sources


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


@pytest.mark.slow
def test_tflite_files_are_models_too(pio, tmp_path):
    main = {"src/main.c": '#include "a.h"\n#include "b.h"\nint main(void) { return 0; }'}
    project = create(tmp_path, "custom_onnx2c_models = a.tflite, b.tflite --stateless\n", main)
    (project / "a.tflite").write_bytes(classifier())
    (project / "b.tflite").write_bytes(streaming_convolution("int8"))
    pio(project, "run")
    assert [manifest(tmp_path, name)["state_bytes"] for name in "ab"] == [0, 0]


@pytest.mark.slow
def test_new_weights_rebuild_only_the_linked_copy(pio, tmp_path):
    main = PRINT_SCALED.replace("scale_run(&arena)", "scale_run(&arena, scale_linked_weights)")
    settings = "custom_onnx2c_models =\n  m.onnx --name scale --link-weights\n  m.onnx --name apart --weights-file\n"
    project = create(tmp_path, settings, {"src/main.c": main})
    save_scaling_model(project / "m.onnx", 3)
    assert "result 3 " in pio(project, "run", "-t", "upload")
    (apart,) = tmp_path.glob("**/generated/apart.weights")
    before = apart.read_bytes()

    save_scaling_model(project / "m.onnx", 5)
    said = pio(project, "run", "-t", "upload")
    assert "result 5 " in said
    assert re.findall(r"Compiling .*?([\w.]+\.o)\b", said) == ["scale.weights.o"]
    assert apart.read_bytes() != before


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


def change_builder(tmp_path, lines):
    """These stand where a framework's script would run."""
    builder = tmp_path / "platformio/platform/builder/main.py"
    builder.write_text(builder.read_text().replace("program = env.Build", f"{lines}\nprogram = env.Build"))


def test_a_generated_linker_script_that_copies_constants_to_ram(pio, tmp_path):
    files = {"src/main.c": PRINT_SCALED, "board.ld.in": COPYING_SCRIPT.replace("32K", "DTCM_SIZE")}
    project = create(tmp_path, "custom_onnx2c_models = scale.onnx --ram-region RAM2\n", files)
    command = "$CC -E -P -x c -DDTCM_SIZE=32K $SOURCE -o $TARGET"
    change_builder(
        tmp_path,
        f'script = env.Command("$BUILD_DIR/board.ld", "$PROJECT_DIR/board.ld.in", "{command}")\n'
        'env.Depends("$PROGPATH", script)\nenv.Replace(LDSCRIPT_PATH=script)',
    )
    save_table_model(project / "scale.onnx", 10_000)
    said = pio(project, "run", "-t", "upload")
    assert "so they stay in the flash section .progmem" in said
    assert "result 4 at 0x20100000" in said


@pytest.mark.slow
def test_a_region_that_the_script_leaves_empty(pio, tmp_path):
    project = create(tmp_path, "custom_onnx2c_models = scale.onnx --ram-region D2\n", {"src/main.c": PRINT_SCALED})
    script = tmp_path / "board/link.ld"
    script.write_text(script.read_text().replace("MEMORY {", "MEMORY { D2 (xrw) : org = 0x20200000, len = 1M"))
    save_scaling_model(project / "scale.onnx", 4)
    said = pio(project, "run", "-t", "upload")
    assert "result 4 at 0x20200000" in said
    assert "warning" not in said


def test_an_esp32_has_its_static_ram_and_its_partition(pio, tmp_path):
    files = {
        "src/main.c": "",
        "ld/memory.ld": "MEMORY { dram0_0_seg (RW) : org = 0x3FFB0000, len = 0x8000 /* } */\n"
        "drom0_0_seg (R) : org = 0x3F400020, len = 4M  extern_ram_seg (RWX) : org = 0x3F800000, len = 4M }\n"
        'ASSERT(_rodata_start == ORIGIN(drom0_0_seg), "from the other script")',
        "huge.csv": "# Name, Type, SubType, Offset, Size\nnvs, data, nvs, , 0x5000,\napp0, app, ota_0, 0x10000, 3M,\n",
    }
    project = create(tmp_path, f"custom_onnx2c_models = {DIGITS}\n", files)
    change_builder(
        tmp_path,
        'env.Replace(PARTITIONS_TABLE_CSV="$PROJECT_DIR/huge.csv", LDSCRIPT_PATH="")\n'
        'env.Replace(CC="riscv64-unknown-elf-gcc", CCFLAGS=["-march=rv32imc", "-mabi=ilp32"], LINKFLAGS=[])\n'
        'env.Append(LIBPATH=["$PROJECT_DIR/ld"], LINKFLAGS=["-T", "memory.ld", "-T", "sections.ld"])',
    )
    said = pio(project, "run", "-t", "compiledb")
    assert "CPU rv32imc, from the compiler's flags" in said
    assert "32,768 in region dram0_0_seg of memory.ld" in said
    assert "3,145,728 in partition app0 of huge.csv" in said


@pytest.mark.parametrize(
    ("chip", "cache", "instruction"),
    [
        ("esp32s3", "32,768", "ee.vmulas"),
        pytest.param("esp32", "32,768", "mula.d", marks=pytest.mark.slow),
        pytest.param("esp32s2", "8,192", None, marks=pytest.mark.slow),
    ],
)
def test_an_xtensa_chip_links_its_own_kernels(pio, tmp_path, chip, cache, instruction):
    """Like Arduino's script, this tells the C the chip only in sdkconfig.h, and gives literals their own sections."""
    files = {
        "src/main.c": '#include "digits.h"\nint main(void) { static digits_arena_t a; return digits_run(&a); }',
        "sdk/sdkconfig.h": f"#define CONFIG_IDF_TARGET_{chip.upper()} 1\n",
        "sdk/memory.ld": "MEMORY { dram0_0_seg (RW) : org = 0x3FC88000, len = 0x10000\n"
        "iram0_2_seg (RX) : org = 0x42000020, len = 4M  drom0_0_seg (R) : org = 0x3C000020, len = 4M }",
        "sdk/sections.ld": "SECTIONS { .flash.text : { *(.literal .literal.* .text .text.*) } > iram0_2_seg\n"
        ".flash.rodata : { *(.rodata*) } > drom0_0_seg  .dram0.bss : { *(.bss*) } > dram0_0_seg }",
        "apps.csv": "app0, app, ota_0, 0x10000, 1M,\n",
    }
    project = create(tmp_path, f"custom_onnx2c_models = {DIGITS}\nboard_build.mcu = {chip}\n", files)
    flags = ["-Os", "-mabi=windowed", "-mlongcalls", "-ffunction-sections", "-save-temps=obj", "-Wall", "-Werror"]
    gcc = compiler(tmp_path, f"xtensa-{chip}-elf-gcc")
    builder = f"""
        env = DefaultEnvironment()
        env.Replace(CC="{gcc}", PARTITIONS_TABLE_CSV="$PROJECT_DIR/apps.csv")
        env.Append(CCFLAGS={[*flags, *flags_with_sources(tmp_path)]}, CPPDEFINES=["ESP_PLATFORM"])
        env.Append(CPPPATH=["$PROJECT_DIR/sdk"], LIBPATH=["$PROJECT_DIR/sdk"])
        env.Append(LINKFLAGS=["-T", "memory.ld", "-T", "sections.ld", "-nostdlib", "-Wl,--no-relax,--abi-call0"])
        env.Append(LINKFLAGS=["-Wl,--unresolved-symbols=ignore-all"])
        Default(env.BuildProgram())
    """
    write_files(tmp_path, {"platformio/platform/builder/main.py": textwrap.dedent(builder)})
    said = pio(project, "run")
    assert f"CPU {chip}, from the compiler's flags" in said
    assert f"flash cache {cache} bytes" in said
    assert "warning" not in said
    (assembly,) = (path.read_text() for path in tmp_path.glob("work space/**/digits.s"))
    assert instruction in assembly if instruction else "digits_asm_" not in assembly


@pytest.mark.slow
def test_soft_float_gets_the_fpu_under_mbed_and_else_advice_that_works(pio, tmp_path):
    project = create(tmp_path, "custom_onnx2c_models = scale.onnx\n", {"src/main.c": PRINT_SCALED})
    save_scaling_model(project / "scale.onnx", 4)
    builder, settings = tmp_path / "platformio/platform/builder/main.py", project / "platformio.ini"
    builder.write_text(builder.read_text().replace("=hard", "=softfp").replace('"-Os"', '"-mfloat-abi=soft", "-Os"'))
    original = settings.read_text()

    def runs_on_the_fpu(lines):
        settings.write_text(original + lines)
        said = pio(project, "run", "-t", "upload")
        assert "result 4 " in said
        (code,) = tmp_path.glob("work space/**/scale.o")
        return "vmul.f32" in run("arm-none-eabi-objdump", "-d", code), said

    is_fast, said = runs_on_the_fpu("")
    advice = re.findall(r"`(build_\w+ = [^`]*)`", said)
    assert (is_fast, len(advice)) == (False, 2)
    for lines in ("\n".join(advice), "build_flags = -DARDUINO_ARCH_MBED"):
        is_fast, said = runs_on_the_fpu(lines)
        assert is_fast
        assert "warning" not in said


@pytest.mark.slow
def test_the_chip_of_the_board_gives_the_flash_cache(pio, tmp_path):
    settings = "custom_onnx2c_models = m.onnx\nboard_build.mcu = rp2040\n"
    project = create(tmp_path, settings, {"src/main.c": "int main(void) { return 0; }"})
    save_scaling_model(project / "m.onnx", 3)
    assert "flash cache 16,384 bytes, as the rp2040 runs from a serial flash" in pio(project, "run")
