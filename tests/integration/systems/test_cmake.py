import os
import re
import shutil
import time

import onnx
import pytest
from integration.projects import (
    DIGITS,
    EXAMPLES,
    FIRMWARE,
    LINK_SCRIPT,
    PRINT_SCALED,
    QEMU,
    ROOT,
    CMakeProject,
    run,
    save_deep_model,
    save_scaling_model,
)


def with_ram(size):
    return LINK_SCRIPT.replace("LENGTH = 64K", f"LENGTH = {size}")


def touch_later(path):
    """File times are coarse, and an edit must look newer than the build that has just ended."""
    time.sleep(0.02)
    path.touch()


@pytest.mark.parametrize(
    ("example", "printed"),
    [
        ("digits", "10 of 10 correct"),
        ("variable_length", "100 samples: 99 changes, RMS 2.00"),
        ("streaming", "chunk 1: 5.0 6.0 7.0 8.0"),
        ("camera", "frame 9 shows a nine"),
        ("doorbell", "doorbell at 35"),
    ],
)
def test_example_runs_on_qemu(example, printed, tmp_path):
    project = CMakeProject(EXAMPLES / example, tmp_path)
    said = project.configure()
    assert "CPU cortex-m4, from the compiler's flags" in said
    assert "RAM budget 49,152 bytes: 65,536 in region RAM of link.ld, less a reserve of 16,384" in said
    assert "flash budget 196,608 bytes: 262,144 in region FLASH of link.ld" in said
    assert "warning" not in (said + project.build()).lower()
    assert printed in project.test()


@pytest.mark.slow
def test_risc_v_example_is_detected_and_verified(tmp_path):
    project = CMakeProject(EXAMPLES / "riscv", tmp_path)
    said = project.configure()
    assert "CPU rv32imac, from the compiler's flags" in said
    assert "65,536 in region ram of link.ld" in said
    assert "warning" not in (said + project.build()).lower()
    said = project.test()
    assert "10 of 10 correct" in said
    assert "the C on QEMU as rv32imac agrees" in said


def test_shrinking_the_linker_script_changes_the_plan_then_names_the_shortfall(tmp_path):
    lines = FIRMWARE + "onnx2c_add_model(deep MODEL deep.onnx TARGET firmware RAM_RESERVE 1K)"
    project = CMakeProject.create(tmp_path, lines, {"main.c": "int main(void) { return 0; }", "link.ld": LINK_SCRIPT})
    save_deep_model(tmp_path / "deep.onnx")
    project.configure()
    roomy = project.manifest("deep")["ram_bytes"]

    def shrink(budget, **expect):
        (tmp_path / "link.ld").write_text(with_ram(budget + 1024))
        touch_later(tmp_path / "link.ld")
        return project.build(**expect)

    shrink(roomy - 1)
    tight = project.manifest("deep")
    assert tight["ram_bytes"] < roomy

    said = shrink(1000, fails=True)
    figures = {int(figure.replace(",", "")) for figure in re.findall(r"\d[\d,]*", said)}
    assert any(needed - 1000 in figures for needed in figures if 2000 < needed <= tight["ram_bytes"]), said
    assert "RAM budget 1,000 bytes: 2,024 in region RAM of link.ld" in said
    assert project.manifest("deep") == tight


def test_two_models_add_up_unless_they_share_an_arena(tmp_path):
    lines = FIRMWARE + (
        "onnx2c_add_model(twice MODEL twice.onnx TARGET firmware RAM_RESERVE 4K ${SHARE})\n"
        "onnx2c_add_model(thrice MODEL thrice.onnx TARGET firmware ${SHARE})"
    )
    main = """
    #include <stdio.h>
    #include "twice.h"
    #include "thrice.h"
    static union { twice_arena_t twice; thrice_arena_t thrice; } arena;
    #define RUN(m) m##_init(&arena.m); for (int i = 0; i < 3000; i++) m##_input_x(&arena.m)[i] = 100.0f; \\
        if (m##_run(&arena.m)) return 1; printf("%.0f ", (double)m##_output_y(&arena.m)[2999]);
    int main(void) { RUN(twice) RUN(thrice) RUN(twice) return 0; }
    """
    project = CMakeProject.create(tmp_path, lines, {"main.c": main, "link.ld": with_ram("26K")})
    save_scaling_model(tmp_path / "twice.onnx", 2, count=3000)
    save_scaling_model(tmp_path / "thrice.onnx", 3, count=3000)

    said = project.configure(fails=True)
    needed, over = re.search(r"twice and thrice: at least ([\d,]+) bytes .* ([\d,]+) bytes over", said).groups()
    assert int(needed.replace(",", "")) - int(over.replace(",", "")) == 22 * 1024
    assert "SHARE_ARENA" in said

    project.configure("-DSHARE=SHARE_ARENA;both")
    project.build()
    assert run(*QEMU, "-kernel", project.build_dir / "firmware") == "2 3 2"


def test_late_flags_on_a_linked_target_with_make_sections_and_spaces(tmp_path):
    source = tmp_path / "my firmware"
    lines = f"""
    set(CMAKE_C_FLAGS "")
    add_subdirectory("{ROOT}" onnx2c)
    add_subdirectory(app)
    add_library(board INTERFACE)
    set(cpu -mcpu=cortex-m4 -mfloat-abi=hard)
    target_compile_options(board INTERFACE "$<$<COMPILE_LANGUAGE:C>:${{cpu}}>" -ffast-math $<$<CONFIG:Debug>:-O0>)
    target_link_options(board INTERFACE ${{cpu}} "LINKER:--script=$<TARGET_PROPERTY:SCRIPT>")
    target_link_directories(board INTERFACE .)
    set_target_properties(firmware PROPERTIES SCRIPT "${{CMAKE_SOURCE_DIR}}/link.ld")
    """
    app = f"""
    onnx2c_add_model(scale MODEL "../my model.onnx" TARGET firmware ARENA_SECTION .fast WEIGHTS_SECTION .far)
    add_executable(firmware main.c "{EXAMPLES}/board/startup.c")
    target_link_libraries(firmware board)
    """
    more = """
    MEMORY { CCM (rw) : org = 0x20100000, len = 2 * 4K  QSPI (r) : org = 0x100000, len = 1M }
    SECTIONS { .fast (NOLOAD) : { *(.fast) } > CCM  .far : { *(.far) } > QSPI }
    """
    files = {"app/CMakeLists.txt": app, "app/main.c": PRINT_SCALED, "more.ld": more}
    project = CMakeProject.create(source, lines, files | {"link.ld": LINK_SCRIPT + "INCLUDE more.ld\n"})
    save_scaling_model(source / "my model.onnx", [1, 2, 3, 4])

    said = project.configure("-DCMAKE_BUILD_TYPE=Debug", generator="Unix Makefiles")
    assert "CPU cortex-m4, from" in said
    assert "RAM budget 8,192 bytes: 8,192 in region CCM of link.ld, less a reserve of 0" in said
    assert "1,048,576 in region QSPI" in said
    assert re.search(r"-O0 -O2 -fno-fast-math [^&]*scale\.c", project.build())
    program = project.build_dir / "app/firmware"
    assert run(*QEMU, "-kernel", program) == "result 4 at 0x20100000"
    assert re.search(r"\.far [1-9]\d* 1048576", run("arm-none-eabi-size", "-A", program))

    (source / "more.ld").write_text(more.replace("2 * 4K", "8"))
    touch_later(source / "more.ld")
    assert "8 in region CCM" in project.build(fails=True)


def test_host_library_is_compiled_again_only_when_its_inputs_change(tmp_path):
    compiler = tmp_path / "checkout"
    for part in ("onnx2c", "cmake"):
        shutil.copytree(ROOT / part, compiler / part)
    shutil.copy(ROOT / "CMakeLists.txt", compiler)
    lines = """
    include(FetchContent)
    FetchContent_Declare(onnx2c SOURCE_DIR "${CMAKE_SOURCE_DIR}/checkout")
    FetchContent_MakeAvailable(onnx2c)
    onnx2c_add_model(scale MODEL scale.onnx ${MORE})
    add_executable(app main.c)
    target_link_libraries(app PRIVATE scale)
    """
    project = CMakeProject.create(tmp_path, lines, {"main.c": PRINT_SCALED}, board=False)
    model = tmp_path / "scale.onnx"
    save_scaling_model(model, 2, external=True)

    def compilations():
        return {file.stat().st_mtime_ns for file in project.build_dir.glob("onnx2c-models/cache/*/record.json")}

    assert "no RAM budget: no linker script was found" in project.configure()
    project.build()
    assert "result 2 " in run(project.build_dir / "app")
    first = compilations()

    touch_later(model)
    assert " -c " not in project.build()
    assert compilations() == first

    (project.build_dir / "onnx2c-models/generated/scale/scale.c").unlink()
    project.build()
    assert compilations() == first

    graph, written = model.read_bytes(), model.stat()
    save_scaling_model(model, 5, external=True)
    assert model.read_bytes() == graph
    os.utime(model, ns=(written.st_atime_ns, written.st_mtime_ns))
    touch_later(tmp_path / "scale.data")
    project.build()
    assert "result 5 " in run(project.build_dir / "app")
    second = compilations()

    with (compiler / "onnx2c/errors.py").open("a") as source:
        source.write("# another version\n")
    touch_later(compiler / "onnx2c/errors.py")
    project.build()
    third = compilations()

    project.configure("-DMORE=OPTIMIZE;ram")
    assert len(first | second | third | compilations()) == 4


def test_the_test_keyword_verifies_on_qemu_with_the_firmwares_flags(tmp_path):
    lines = FIRMWARE + (
        "onnx2c_add_model(scale MODEL scale.onnx TARGET firmware TEST)\ntarget_compile_options(firmware PRIVATE -Os)"
    )
    project = CMakeProject.create(tmp_path, lines, {"main.c": PRINT_SCALED, "link.ld": LINK_SCRIPT})
    save_scaling_model(tmp_path / "scale.onnx", 2)
    project.configure()
    said = project.test()
    assert "onnx2c.firmware.scale" in said
    assert re.search(r'--cpu=cortex-m4" "--ram=49152" .*--cflags=-mcpu=cortex-m4 [^"]* -Os"', said)
    assert "instructions" in said


def test_slips_are_named(tmp_path):
    lines = FIRMWARE + "onnx2c_add_model(${CALL})"
    project = CMakeProject.create(tmp_path, lines, {"main.c": "", "link.ld": LINK_SCRIPT})
    shutil.copy(EXAMPLES / "variable_length/vibration.onnx", tmp_path / "m.onnx")
    for call, message in {
        "m TARGET firmware": "m: MODEL is missing",
        "m MODEL m.onnx TARGET firmwear": "the TARGET 'firmwear' is not",
        "m MODEL m.onnx OPTIMISE ram": "'OPTIMISE' is not a keyword",
        "m MODEL m.onnx LINKER_SCRIPT lost.ld": "lost.ld does not exist",
        "m MODEL m.onnx LINKER_SCRIPT link.ld RAM_REGION DTCM": "are: FLASH (262,144 bytes), RAM (65,536 bytes)",
        "m MODEL m.onnx TARGET firmware ARENA_SECTION .bss RAM_REGION FLASH": "section .bss in RAM, not in FLASH",
        "m MODEL m.onnx TARGET firmware FLASH_REGION RAM": "RAM seems to be RAM",
        "m MODEL m.onnx TARGET firmware": "--dim is DIMS",
    }.items():
        assert message in project.configure(f"-DCALL={call.replace(' ', ';')}", fails=True)


def test_warnings_for_soft_float_and_for_a_section_that_the_script_lacks(tmp_path):
    lines = FIRMWARE + (
        "set(CMAKE_C_FLAGS -mcpu=cortex-m55)\n"
        "onnx2c_add_model(scale MODEL scale.onnx TARGET firmware ARENA_SECTION .typo)\n"
        "onnx2c_add_model(meant MODEL scale.onnx TARGET firmware CPU cortex-m55+nomve+nofp)\n"
        f'onnx2c_add_model(digits MODEL "{DIGITS}" TARGET firmware)'
    )
    project = CMakeProject.create(tmp_path, lines, {"main.c": "", "link.ld": LINK_SCRIPT})
    save_scaling_model(tmp_path / "scale.onnx", 2)
    said = project.configure()
    assert "scale computes in float, and these flags use no FPU" in said
    assert "digits cannot use Helium" in said
    assert "link.ld does not place the section .typo of scale" in said
    assert said.count("CMake Warning at") == 3


def test_names_of_external_data_stay_text_and_a_reserved_r9_is_respected(tmp_path):
    lines = FIRMWARE + "target_compile_options(firmware PRIVATE -ffixed-r9)\n"
    lines += "onnx2c_add_model(math MODEL m.onnx TARGET firmware)"
    main = '#include <math.h>\n#include "math_v.h"\nint main(void) { return isnan(NAN) ? 0 : MATH_V_ARENA_BYTES; }'
    project = CMakeProject.create(tmp_path, lines, {"main.c": main, "link.ld": LINK_SCRIPT})

    def keep_weights_in(name):
        save_scaling_model(tmp_path / "m.onnx", 2)
        model = onnx.load(tmp_path / "m.onnx")
        onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location=name, size_threshold=0)

    keep_weights_in("w) message(FATAL_ERROR ${CMAKE_VERSION}) #@A@ $<1:x> [1]")
    assert "CPU generic, as -ffixed-r9 reserves a register" in project.configure()
    assert "Re-running" not in project.build()
    keep_weights_in("a[b")
    assert "CMake cannot watch" in project.configure(fails=True)


@pytest.mark.parametrize(
    ("flags", "options", "cpu"),
    [
        ("-ffixed-r9", "", "generic"),
        ("-fpic -msingle-pic-base -mpic-register=r10", "", "generic"),
        ("-ffixed-r9", "COMPILE_OPTIONS -DONNX2C_BORROW_REGISTERS", "cortex-m4"),
    ],
)
def test_a_reserved_register_is_respected_when_the_cpu_is_named(tmp_path, flags, options, cpu):
    lines = FIRMWARE + f"target_compile_options(firmware PRIVATE {flags} -freciprocal-math)\n"
    lines += f"onnx2c_add_model(scale MODEL m.onnx TARGET firmware CPU cortex-m4 {options})"
    project = CMakeProject.create(tmp_path, lines, {"main.c": PRINT_SCALED, "link.ld": LINK_SCRIPT})
    save_scaling_model(tmp_path / "m.onnx", 2)
    project.configure()
    assert project.manifest("scale")["cpu"] == cpu
    assert "-fno-fast-math" in (project.build_dir / "build.ninja").read_text()
