"""Generators, compilers and habits that real projects have."""

import os
import re
import sys
import sysconfig

import onnx
import pytest
from integration.projects import (
    FIRMWARE,
    LINK_SCRIPT,
    PRINT_SCALED,
    QEMU,
    ROOT,
    CMakeProject,
    run,
    save_scaling_model,
    write_files,
)
from networks import Network
from support import parse

ADD_SCALE = "onnx2c_add_model(scale MODEL scale.onnx TARGET firmware ${KEYWORDS})\n"
FILES = {"main.c": PRINT_SCALED, "link.ld": LINK_SCRIPT}


@pytest.mark.slow
def test_flash_is_spent_only_when_it_is_given(tmp_path):
    project = CMakeProject.create(tmp_path, FIRMWARE + ADD_SCALE, FILES)
    net = Network()
    onnx.save(net.model(net.conv(net.input(1, 16, 16, 32), 32)), tmp_path / "scale.onnx")
    more, budget = re.search(
        r"as fast with ([\d,]+) bytes more of flash: give it FLASH (\w+)", project.configure()
    ).groups()
    thrifty = project.manifest("scale")["flash_bytes"]
    assert "as fast" not in project.configure(f"-DKEYWORDS=FLASH;{budget}")
    assert project.manifest("scale")["flash_bytes"] == thrifty + int(more.replace(",", ""))


@pytest.mark.slow
def test_two_folders_name_one_model(tmp_path):
    files = {f"{name}/CMakeLists.txt": f"onnx2c_add_model({name} MODEL ../m.onnx)" for name in "ab"}
    lines = "find_package(onnx2c REQUIRED)\nadd_subdirectory(a)\nadd_subdirectory(b)"
    project = CMakeProject.create(tmp_path, lines, files, board=False)
    save_scaling_model(tmp_path / "m.onnx", 2)
    project.configure()
    said = project.build()
    assert "liba.a" in said
    assert "libb.a" in said


@pytest.mark.parametrize("generator", ["Ninja", pytest.param("Unix Makefiles", marks=pytest.mark.slow)])
def test_a_model_replaced_by_an_older_file(tmp_path, generator):
    project = CMakeProject.create(tmp_path, FIRMWARE + ADD_SCALE, FILES)
    save_scaling_model(tmp_path / "scale.onnx", 2)
    project.configure(generator=generator)
    project.build()
    save_scaling_model(tmp_path / "scale.onnx", 3)
    os.utime(tmp_path / "scale.onnx", (1e9, 1e9))
    project.build()
    assert run(*QEMU, "-kernel", project.build_dir / "firmware").startswith("result 3 ")
    project.build("--clean-first")
    assert run(*QEMU, "-kernel", project.build_dir / "firmware").startswith("result 3 ")


def test_each_configuration_has_its_own_flags(tmp_path):
    lines = """
    set(CMAKE_C_FLAGS_RELEASE "-O3 -ffast-math")
    set(CMAKE_CONFIGURATION_TYPES Debug Release MinSizeRel)
    find_package(onnx2c REQUIRED)
    add_executable(app main.c)
    onnx2c_add_model(m MODEL m.onnx TARGET app TEST)
    """
    main = """
    #include <string.h>
    #include "m.h"
    static m_arena_t arena;
    int main(void) { memset(m_input_x(&arena), 0xFF, 4); return m_run(&arena) || !m_output_y(&arena)[0]; }
    """
    project = CMakeProject.create(tmp_path, lines, {"main.c": main}, board=False)
    onnx.save(parse("(float[1] x) => (bool[1] y) { y = IsNaN(x) }"), tmp_path / "m.onnx")
    project.configure(generator="Ninja Multi-Config")
    for configuration, flags in {
        "Debug": "-O2",
        "Release": "-O3 -ffast-math -fno-fast-math",
        "MinSizeRel": "-Os",
    }.items():
        (line,) = (part for part in project.build("--config", configuration).split("/cc ") if "m.c.o -c" in part)
        assert " ".join(re.findall(r"(?<= )-[Of]\S+", line)) == flags
        assert f'"--cflags={flags}"' in project.test("-C", configuration, "--show-only")
        run(project.build_dir / configuration / "app")


def test_the_readmes_line_finds_the_package_from_a_toolchain_that_hides_packages(tmp_path):
    line = re.search(r"find_package\(.*", (ROOT / "README.md").read_text("utf-8"))[0]
    lines = f"""
    cmake_minimum_required(VERSION 3.20)
    project(demo NONE)
    set(CMAKE_FIND_ROOT_PATH "{tmp_path}/sysroot")
    set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
    {line}
    """
    write_files(tmp_path, {"CMakeLists.txt": lines, "env/share/cmake/onnx2c/onnx2cConfig.cmake": "", "env/bin/x": ""})
    path = f"{tmp_path}/env/bin{os.pathsep}{os.environ['PATH']}"
    run(sysconfig.get_path("scripts") + "/cmake", "-S", tmp_path, "-B", tmp_path / "build", env={"PATH": path})
    assert f"{tmp_path}/env/share" in (tmp_path / "build/CMakeCache.txt").read_text()


@pytest.mark.slow
def test_arm_compiler_gets_no_libm_and_its_flags_stay_out_of_the_test(tmp_path):
    armclang = tmp_path / "armclang"
    armclang.write_text(
        '#!/bin/sh\ncase "$*" in *-dM*) set -- -D__ARMCC_VERSION=6220000 "$@";; esac\nexec clang "$@"\n'
    )
    armclang.chmod(0o755)
    toolchain = f"""
    set(CMAKE_SYSTEM_NAME Generic)
    set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
    set(CMAKE_C_COMPILER "{armclang}")
    set(CMAKE_C_COMPILER_TARGET arm-none-eabi)
    set(CMAKE_C_FLAGS_INIT "-mcpu=Cortex-M7 -mfloat-abi=hard -Oz -fno-experimental-isel")
    """
    lines = "find_package(onnx2c REQUIRED)\nadd_executable(firmware main.c)\n" + ADD_SCALE
    project = CMakeProject.create(tmp_path, lines, FILES | {"arm.cmake": toolchain}, board=False)
    save_scaling_model(tmp_path / "scale.onnx", 2)
    assert "CPU cortex-m7, from" in project.configure("--toolchain", tmp_path / "arm.cmake", "-DKEYWORDS=TEST")
    assert "-lm" not in (project.build_dir / "build.ninja").read_text()
    assert "QEMU as cortex-m7 agrees" in project.test()


@pytest.mark.slow
def test_the_cpu_is_detected_with_the_models_own_flags(tmp_path):
    project = CMakeProject.create(tmp_path, FIRMWARE + "set(CMAKE_C_FLAGS -mcpu=cortex-m4)\n" + ADD_SCALE, FILES)
    save_scaling_model(tmp_path / "scale.onnx", 2)
    flags = re.search(r"put (.*?) in CMAKE_C_FLAGS", project.configure())[1]
    said = project.configure(f"-DKEYWORDS=COMPILE_OPTIONS;{flags.replace(' ', ';')}")
    assert "CPU cortex-m4, from" in said
    assert "Warning" not in said
    project.build()
    assert run(*QEMU, "-kernel", project.build_dir / "firmware").startswith("result 2 ")


@pytest.mark.slow
def test_a_python_that_does_not_run_and_a_stray_file_are_passed_over(tmp_path):
    """As the stub of the Microsoft Store, and the files that Finder leaves."""
    project = CMakeProject.create(
        tmp_path, "find_package(onnx2c REQUIRED)\nonnx2c_add_model(m MODEL m.onnx)", {}, False
    )
    save_scaling_model(tmp_path / "m.onnx", 2)
    strays = {f"build dir/onnx2c-models/{folder}/.DS_Store": "" for folder in ("cache", "generated/m")}
    write_files(tmp_path, {"stubs/python3": "#!/bin/sh\nexit 49\n", **strays})
    (tmp_path / "stubs/python3").chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "stubs"), os.path.dirname(sys.executable), os.environ["PATH"]])
    assert "m: arena" in project.configure("-DONNX2C_PYTHON=", env={"PATH": path, "VIRTUAL_ENV": ""})
