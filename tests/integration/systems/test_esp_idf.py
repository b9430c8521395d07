"""The component, in a small stand-in for ESP-IDF's build system."""

import pytest
from integration.projects import DIGITS, ROOT, CMakeProject, run, write_files

from onnx2c.integration.systems.espressif import app_partition, static_ram
from onnx2c.target.toolchain import Toolchain

IDF = f"""
cmake_minimum_required(VERSION 3.20)
set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
set(CMAKE_C_COMPILER riscv64-unknown-elf-gcc)
set(CMAKE_C_FLAGS "--specs=picolibc.specs @${{CMAKE_SOURCE_DIR}}/cflags")
project(demo C)

set(ESP_PLATFORM 1)
set(PARTITION_CSV_PATH "${{CMAKE_SOURCE_DIR}}/partitions.csv")
add_library(build INTERFACE)
set_target_properties(build PROPERTIES IDF_TARGET esp32c3 CONFIG_DIR "${{CMAKE_SOURCE_DIR}}/config"
  COMPILE_OPTIONS "-Og;$<$<COMPILE_LANGUAGE:C>:-ffast-math>")
macro(idf_build_get_property out name)
  get_target_property(${{out}} build ${{name}})
endmacro()
macro(idf_component_get_property out component name)
  set(${{out}} "${{CMAKE_SOURCE_DIR}}/${{component}}")
endmacro()
macro(idf_component_register)
  if(${{ARGC}})
    set(COMPONENT_LIB __idf_main)
    add_library(__idf_main STATIC ${{ARGV1}})
    target_compile_options(__idf_main PRIVATE "$<TARGET_PROPERTY:build,COMPILE_OPTIONS>")
  endif()
endmacro()
function(esptool_py_flash_to_partition target partition file)
  file(SIZE "${{file}}" size)
  message(STATUS "${{target}} writes ${{size}} bytes to ${{partition}}")
endfunction()

set(COMPONENT_DIR "{ROOT}")
include("{ROOT}/project_include.cmake")
add_subdirectory(main)
add_subdirectory("{ROOT}" onnx2c)
"""


def idf_project(folder, keywords=""):
    files = {
        "CMakeLists.txt": IDF,
        "cflags": "-march=rv32imc_zicsr -mabi=ilp32",
        "partitions.csv": "nvs, data, nvs, , 0x6000,\nfactory, app, factory, , 1500K,\nw, data, undefined, , 64K\n",
        "config/sdkconfig.h": "#define CONFIG_RESERVED 0x1000\n",
        "esp_system/ld/ld.common": '#include "sdkconfig.h"\n',
        "esp_system/ld/esp32c3/memory.ld.in": '#include "ld.common"\n'
        "MEMORY { dram0_0_seg (RW) : org = 0x3FC80000, len = 0x11000 - CONFIG_RESERVED }\n"
        'ASSERT(_rodata_start == 0, "from the other script")',
        "main/CMakeLists.txt": "idf_component_register(SRCS main.c)\n"
        f'onnx2c_add_model(digits MODEL "{DIGITS}" {keywords})',
        "main/main.c": '#include "digits.h"\ndigits_arena_t arena;\n',
    }
    write_files(folder, files)
    return CMakeProject(folder)


def test_one_line_in_main_finds_the_cpu_and_the_budgets(tmp_path):
    project = idf_project(tmp_path)
    said = project.configure()
    assert "CPU rv32imc, from the compiler's flags" in said
    assert "65,536 in region dram0_0_seg of memory.ld" in said
    assert "1,536,000 in partition factory of partitions.csv" in said
    assert "-O2 -fno-fast-math" in project.build()


def test_the_weights_file_is_flashed_to_its_partition(tmp_path):
    assert "no data partition 'nvs' that is free" in idf_project(tmp_path, "WEIGHTS_PARTITION nvs").configure(
        fails=True
    )
    project = idf_project(tmp_path, "WEIGHTS_PARTITION w")
    said = project.configure()
    assert f"flash writes {project.manifest('digits')['weights_file']['bytes']} bytes to w" in said
    assert '#define DIGITS_WEIGHTS_PARTITION "w"' in next(project.build_dir.glob("**/generated/*/digits.h")).read_text()


def test_the_component_can_be_read_as_a_script(tmp_path):
    """That is how ESP-IDF first learns each component's requirements."""
    script = f"""
    macro(idf_component_register)
      message("registered")
    endmacro()
    set(ESP_PLATFORM 1)
    set(COMPONENT_DIR "{ROOT}")
    include("{ROOT}/CMakeLists.txt")
    """
    write_files(tmp_path, {"read.cmake": script})
    assert run("cmake", "-P", tmp_path / "read.cmake") == "registered"


@pytest.mark.parametrize(("name", "size"), [("", 0x140000), ("uf2", 256 << 10), ("lost", 0x140000)])
def test_the_partition_of_the_application(tmp_path, name, size):
    table = "\ufeff# a, b\r\n\r\nnvs,data,nvs,,20K\r\n"
    table += "ota_0, 0, ota_0, 0x10000, 0x140000, # first\r\nuf2,app,factory,,256K\r\n"
    (tmp_path / "table.csv").write_bytes(table.encode())
    assert app_partition(tmp_path / "table.csv", name).size == size


@pytest.mark.parametrize(
    ("rows", "smallest"),
    [
        ("a, app, factory, , 2M\nb, app, ota_0, , 1M\nc, app, ota_1, , 960K\nt, app, tee_0, , 64K", "c"),
        ("a, 0x00, 0x00, , 2M\nb, 0x00, 0x10, , 1M\nd, data, ota, , 8K", "b"),
        ("b, app, ota_0, , 2M\na, app, factory, , 1M", "a"),
    ],
)
def test_the_application_must_fit_every_slot(tmp_path, rows, smallest):
    (tmp_path / "table.csv").write_text(rows)
    assert app_partition(tmp_path / "table.csv", boots_factory=True).source == f"partition {smallest} of table.csv"


@pytest.mark.parametrize("start", ["0x4FF00000 + 0x20000", "(0x4FF00000 + 0x20000)", "0x4FF20000"])
def test_a_length_is_the_end_less_the_whole_start(start):
    script = f"MEMORY {{\n sram_seg (RWX) :  org = {start}, len = 0x4FFADFC0 - {start}\n}}"
    assert static_ram(Toolchain(("riscv64-unknown-elf-gcc",), ()), script).size == 0x4FFADFC0 - 0x4FF20000
