"""Weights files in the images that are flashed."""

import struct
import sys

import pytest
from integration.projects import (
    FIRMWARE,
    LINK_SCRIPT,
    PRINT_FROM_PARTITION,
    QEMU,
    ROOT,
    CMakeProject,
    run,
    save_scaling_model,
)

from onnx2c.integration.partition import in_linker_script
from onnx2c.target.linker import MemoryMap, MemoryRegion

SCRIPT = LINK_SCRIPT.replace("MEMORY {", "MEMORY { SLOT (r) : org = 0x100000, len = 4K")
RP2040 = 0xE48BFF56


def firmware(folder, calls):
    save_scaling_model(folder / "scale.onnx", 2)
    return CMakeProject.create(folder, FIRMWARE + calls, {"main.c": PRINT_FROM_PARTITION, "link.ld": SCRIPT})


@pytest.mark.parametrize(
    "calls",
    [
        "onnx2c_add_model(scale MODEL scale.onnx TARGET firmware WEIGHTS_PARTITION 0x30000)",
        "onnx2c_add_model(scale MODEL scale.onnx LINKER_SCRIPT link.ld WEIGHTS_PARTITION SLOT)\n"
        "target_link_libraries(firmware PRIVATE scale)",
    ],
    ids=["address", "region and library"],
)
def test_one_build_after_retraining_puts_the_new_weights_in_the_image(tmp_path, calls):
    project = firmware(tmp_path, calls)
    project.configure()
    for factor in 2, 3:
        save_scaling_model(tmp_path / "scale.onnx", factor)
        project.build()
        assert run(*QEMU, "-kernel", project.build_dir / "firmware") == f"result {factor}"


@pytest.mark.parametrize(
    ("places", "reason"),
    [
        (["0x100ff8"], "has room for 8"),
        (["0x100004"], "a multiple of 16"),
        (["QSPI"], "Its regions are: SLOT at 0x100000"),
        (["FLASH"], "where the firmware starts"),
        (["RAM"], "which is RAM"),
        (["SLOT", "0x100010"], "would overlap"),
    ],
)
def test_a_place_that_cannot_hold_the_file_is_refused(tmp_path, places, reason):
    call = "onnx2c_add_model(m{} MODEL scale.onnx TARGET firmware WEIGHTS_PARTITION {})\n"
    assert reason in firmware(tmp_path, "".join(call.format(*each) for each in enumerate(places))).configure(fails=True)


def test_a_region_named_for_parameters_is_not_taken_for_ram():
    flash = MemoryRegion("PARAMS", 0x100000, 0x1000, "r")
    layout = MemoryMap((flash,), {".bss": None}, {".rodata": None}, (), frozenset(), {}, (), ())
    assert in_linker_script("params", layout, "WEIGHTS_PARTITION").address == 0x100000


def merged_uf2(folder, family, address, **expect):
    """Of one page of firmware, and weights that need two."""
    head = struct.pack("<8I", 0x0A324655, 0x9E5D5157, 0x2000, 0x10000000, 256, 0, 1, family)
    (folder / "in.uf2").write_bytes(head + (b"f" * 256).ljust(476, b"\0") + struct.pack("<I", 0x0AB16F30))
    (folder / "w").write_bytes(b"w" * 264)
    return run(sys.executable, ROOT / "zephyr/merge_uf2.py", "in.uf2", "out.uf2", address, "w", cwd=folder, **expect)


@pytest.mark.parametrize(("family", "count"), [(0xADA52840, 3), (RP2040, 32)])
def test_a_uf2_gets_the_weights_and_new_numbers(tmp_path, family, count):
    merged_uf2(tmp_path, family, "0x10100000")
    blocks = list(struct.iter_unpack("<8I256s220xI", (tmp_path / "out.uf2").read_bytes()))
    assert [block[5:8] for block in blocks] == [(number, count, family) for number in range(count)]
    assert {(*block[:3], block[4], block[9]) for block in blocks} == {(0x0A324655, 0x9E5D5157, 0x2000, 256, 0x0AB16F30)}
    written = {block[3]: data for block in blocks if (data := block[8].rstrip(b"\xff"))}
    assert written == {0x10000000: b"f" * 256, 0x10100000: b"w" * 256, 0x10100100: b"w" * 8}


def test_weights_never_replace_firmware_in_a_uf2(tmp_path):
    assert "the firmware runs into the weights" in merged_uf2(tmp_path, RP2040, "0x10000000", fails=True)
