"""Arenas and weights in the regions of a linker script that nobody edits."""

import re

import numpy as np
import onnx
import pytest
from integration.projects import (
    COPYING_SCRIPT,
    FIRMWARE,
    LINK_SCRIPT,
    PRINT_SCALED,
    QEMU,
    CMakeProject,
    run,
    save_scaling_model,
    save_table_model,
)
from support import parse

from onnx2c.errors import UsageError
from onnx2c.integration.job import Report
from onnx2c.integration.linker_script import find_homes
from onnx2c.integration.request import Model
from onnx2c.target.linker import LinkerSetup
from onnx2c.target.toolchain import Toolchain

# Like STM32CubeMX's: regions that no section uses, and a .ccmram whose first contents are stored in flash.
CUBE_SCRIPT = LINK_SCRIPT.replace(
    "MEMORY {",
    "MEMORY { CCMRAM (xrw) : org = 0x20100000, len = 64K  RAM_D1 (xrw) : org = 0x20200000, len = 512K"
    " QSPI (rx) : org = 0x100000, len = 1M",
).replace("  .bss", "  .ccmram : { *(.ccmram*) } > CCMRAM AT > FLASH\n  .bss")


class Firmware(CMakeProject):
    def configure_with(self, keywords, **expect):
        return self.configure(f"-DKEYWORDS={keywords.replace(' ', ';')}", **expect)

    def printed(self):
        assert "warning:" not in self.build()
        return run(*QEMU, "-kernel", self.build_dir / "firmware")

    def flash_used(self):
        run("arm-none-eabi-objcopy", "-O", "binary", self.build_dir / "firmware", self.build_dir / "image")
        return (self.build_dir / "image").stat().st_size


def firmware(folder, script):
    lines = FIRMWARE + "onnx2c_add_model(scale MODEL scale.onnx TARGET firmware ${KEYWORDS})"
    return Firmware.create(folder, lines, {"main.c": PRINT_SCALED, "link.ld": script})


def test_a_refusal_names_the_region_that_is_enough_by_itself(tmp_path):
    project = firmware(tmp_path, CUBE_SCRIPT)
    save_scaling_model(tmp_path / "scale.onnx", 4, count=20_000)
    said = project.configure(fails=True)
    assert re.findall(r"RAM_REGION \w+", said) == ["RAM_REGION RAM_D1"]
    project.configure_with("RAM_REGION RAM_D1")
    assert project.printed() == "result 4 at 0x20200000"
    assert project.flash_used() < project.manifest("scale")["flash_bytes"] + 50_000


@pytest.mark.slow
def test_an_arena_in_a_stored_section_takes_no_flash(tmp_path):
    project = firmware(tmp_path, CUBE_SCRIPT)
    save_scaling_model(tmp_path / "scale.onnx", 4, count=15_000)
    assert "stores .ccmram in the image" in project.configure_with("ARENA_SECTION .ccmram")
    assert project.printed() == "result 4 at 0x20100000"
    assert project.flash_used() < project.manifest("scale")["flash_bytes"] + 50_000


@pytest.mark.slow
def test_weights_go_to_the_flash_region_that_the_refusal_names(tmp_path):
    project = firmware(tmp_path, CUBE_SCRIPT)
    save_table_model(tmp_path / "scale.onnx", 70_000)
    assert re.findall(r"FLASH_REGION \w+", project.configure(fails=True)) == ["FLASH_REGION QSPI"]
    project.configure_with("FLASH_REGION QSPI")
    assert project.printed().startswith("result 4 ")


@pytest.mark.slow
def test_weights_that_no_region_holds_are_split_over_two(tmp_path):
    project = firmware(tmp_path, CUBE_SCRIPT.replace("len = 1M", "len = 128K"))
    model = parse(
        "(float[4] x) => (float[4] y) { i = Cast <to = 7> (x) p = Gather (a, i) q = Gather (b, i) y = Add (p, q) }"
    )
    for name, count in {"a": 30_000, "b": 29_000}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(count, dtype=np.float32), name))
    onnx.save(model, tmp_path / "scale.onnx")
    assert "give OVERFLOW_REGION QSPI" in project.configure(fails=True)
    assert "116,000 bytes of the weights of scale overflow" in project.configure_with("OVERFLOW_REGION QSPI")
    assert project.printed().startswith("result 200 ")
    assert "QSPI 116000 1048576" in run("arm-none-eabi-size", "-A", project.build_dir / "firmware")
    assert "bytes over the budget" in project.configure_with("OVERFLOW_REGION QSPI FLASH_RESERVE 200K", fails=True)


@pytest.mark.slow
def test_weights_stay_in_ram_while_they_fit_there(tmp_path):
    project = firmware(tmp_path, COPYING_SCRIPT)
    for count, is_in_flash in {1000: False, 10_000: True}.items():
        save_table_model(tmp_path / "scale.onnx", count)
        assert ("section .progmem" in project.configure()) == is_in_flash
        assert project.printed().startswith("result 4 ")


def test_an_arena_is_not_placed_over_the_heap(tmp_path):
    project = firmware(tmp_path, COPYING_SCRIPT.replace(".dmabuffers", ".usb"))
    save_scaling_model(tmp_path / "scale.onnx", 4)
    assert "gives its free part to the heap" in project.configure_with("RAM_REGION RAM2", fails=True)


def arena_home(folder, region, statements, **settings):
    """Of a script that has this second region, called FAST unless it says otherwise."""
    (folder / "link.ld").write_text(
        "MEMORY { FLASH (rx) : org = 0x8000000, len = 64K  RAM (rw) : org = 0x24000000, len = 64K "
        f"{region} }}\n"
        f"SECTIONS {{ .text : {{ *(.text* .rodata*) }} > FLASH  .bss : {{ *(.bss*) }} > RAM {statements} }}"
    )
    model, toolchain = Model(folder, {"name": "m"}, settings), Toolchain(("arm-none-eabi-gcc",), ())
    return find_homes(model, toolchain, LinkerSetup.of(["-Tlink.ld"], folder), Report(str.upper), {})[0]["ram"]


FAST = "FAST (xrw) : org = 0x20000000, len = 4K"
TOP = "ORIGIN(FAST) + LENGTH(FAST)"


@pytest.mark.parametrize(
    ("region", "statements", "reason"),
    [
        (FAST, f".stack_dummy (NOLOAD) : {{ . += 2K; }} > FAST  __StackTop = {TOP};", "holds a stack"),  # the Pico SDK
        (FAST, f"_estack = {TOP};", "holds a stack"),  # STM32CubeMX
        (FAST, f"PROVIDE(_vStackTop = {TOP} - 32);", "holds a stack"),  # MCUXpresso
        (FAST, f"PROVIDE_HIDDEN(_sp = {TOP});", "holds a stack"),
        (FAST, "__heap_start = ORIGIN(FAST);", "heap"),
        (FAST, "PROVIDE(end = ORIGIN(FAST));", "heap"),
        ("FAST (xrw) : org = 0x24008000, len = 32K", "", "overlaps RAM"),
        ("FAST (xrw) : org = 0, len = 4K", "", "null pointer"),
        ("FAST (rx) : org = 0x9000000, len = 4K", "", "not writable"),
    ],
)
def test_a_region_that_is_not_free_ram_is_neither_offered_nor_accepted(tmp_path, region, statements, reason):
    assert not arena_home(tmp_path, region, statements).others
    with pytest.raises(UsageError, match=reason):
        arena_home(tmp_path, region, statements, ram_region="FAST")


@pytest.mark.parametrize(
    "statements",
    ["", ".a_long_name_for_the_stack (NOLOAD) : { . += 2K; _stack_top = .; } > FAST", "_estack = ORIGIN(FAST);"],
)
def test_a_region_is_free_after_its_last_section(tmp_path, statements):
    assert list(arena_home(tmp_path, FAST, statements).others) == ["FAST"]
    assert "> FAST" in arena_home(tmp_path, FAST, statements, ram_region="FAST").statement


@pytest.mark.parametrize("name", ["SDRAM", "OSPI1_PSRAM", "RAM_SHARED", "BKPSRAM"])
def test_external_and_special_ram_is_used_only_when_named(tmp_path, name):
    region = FAST.replace("FAST", name)
    assert not arena_home(tmp_path, region, "").others
    assert f"> {name}" in arena_home(tmp_path, region, "", ram_region=name).statement


def test_a_section_that_the_script_puts_below_a_stack_stays_there(tmp_path):
    statements = f".scratch : {{ *(.scratch) }} > FAST AT > FLASH  __StackTop = {TOP};"
    home = arena_home(tmp_path, FAST, statements, arena_section=".scratch")
    assert (home.section, home.statement) == (".scratch", "")
