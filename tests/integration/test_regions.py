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


@pytest.mark.slow
def test_an_arena_is_not_placed_over_the_heap(tmp_path):
    project = firmware(tmp_path, COPYING_SCRIPT.replace(".dmabuffers", ".usb"))
    save_scaling_model(tmp_path / "scale.onnx", 4)
    assert "gives the free part of RAM2 to the heap" in project.configure_with("RAM_REGION RAM2")
    assert "0x2010" not in project.printed()
