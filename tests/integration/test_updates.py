"""Firmware that takes a weights file, as the build systems make it."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from integration.projects import EXAMPLES, FIRMWARE, LINK_SCRIPT, QEMU, CMakeProject, run, save_table_model
from networks import Network
from support import WARNINGS, parse

from onnx2c import compile_model
from onnx2c.errors import BudgetError
from onnx2c.integration import firmware
from onnx2c.integration.cache import Cache
from onnx2c.integration.job import Home, Job, Memory, Report
from onnx2c.integration.request import Model

PRINT_FROM_LINKED = """
#include <stdio.h>
#include "scale.h"
static scale_arena_t arena;
int main(void) {
    scale_init(&arena);
    for (int i = 0; i < 4; i++) scale_input_x(&arena)[i] = 100.0f;
    if (scale_check_weights(scale_linked_weights, sizeof scale_linked_weights)) return 1;
    if (scale_run(&arena, scale_linked_weights)) return 2;
    printf("result %.0f from %p", (double)scale_output_y(&arena)[3], (const void *)scale_linked_weights);
    return 0;
}
"""
TEST_BOTH = """
#include <stdio.h>
#include "a.h"
#include "b.h"
static a_arena_t a;
static b_arena_t b;
static uint64_t slot[B_WEIGHTS_FILE_BYTES / 8];
int main(void) {
    FILE *file = fopen("b.weights", "rb");
    if (!file || b_check_weights(slot, fread(slot, 1, sizeof slot, file))) return 1;
    printf("%016llx", (unsigned long long)b_weights_hash(slot));
    return !(a_self_test(&a, a_linked_weights) && b_self_test(&b, slot));
}
"""


def save_network(path, seed):
    net = Network(seed=seed)
    onnx.save(net.model(net.dense(net.pooled(net.conv(net.conv(net.input(1, 12, 12, 4), 8), 8)), 3)), path)


def build(folder, flash, *models, overflow=None, **settings):
    """Each model is its options, for a table of 8,000 bytes. Returns what was built, and the report."""
    model = parse("(int32[4] x) => (float[4] y) { y = Gather (table, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(2000, dtype=np.float32), "table"))
    onnx.save(model, folder / "table.onnx")
    homes = {"ram": Home("unknown"), "flash": Home(Memory("FLASH", flash, holds_firmware=False))}
    if overflow:
        homes["overflow"] = Home(Memory("QSPI", overflow, holds_firmware=False), ".qspi")
    jobs = [
        Job(Model(folder / "table.onnx", {"name": f"m{k}", **options}, settings), None, homes, Path("generated"))
        for k, options in enumerate(models)
    ]
    report = Report(str.upper)
    return firmware.build(jobs, Cache(folder / "cache"), report), report


def test_only_a_linked_copy_counts_against_the_flash(tmp_path):
    linked, unlinked = {"link_weights": True}, {"weights_file": True}
    built, report = build(tmp_path, 12_000, linked, unlinked)
    assert [[source.name for source in one.sources] for one in built] == [["m0.c", "m0.weights.c"], ["m1.c"]]
    assert "generated/m0.weights is linked as m0_linked_weights" in str(report.notes)
    assert "generated/m1.weights is neither linked nor in the flash budget" in str(report.notes)
    assert not report.warnings
    for models in [linked, linked], [linked, {}]:  # equal weights, which may not be shared
        with pytest.raises(BudgetError, match="give WEIGHTS_FILE in place of LINK_WEIGHTS"):
            build(tmp_path, 12_000, *models)


def test_the_linked_copy_overflows_whole_or_not_at_all(tmp_path):
    for flash, overflows in {12_000: False, 4000: True}.items():
        (one,), report = build(tmp_path, flash, {"link_weights": True}, overflow=9000)
        assert ("M0_OVERFLOW_SECTION" in (one.compiled.folder / "m0.weights.c").read_text()) == overflows
        assert not report.warnings
    with pytest.raises(BudgetError, match=r"The linked weights are one array of 8,0\d\d bytes"):
        build(tmp_path, 7000, {"link_weights": True}, overflow=7000)


def test_a_file_that_is_not_linked_cannot_be_placed(tmp_path):
    _, report = build(tmp_path, 4000, {"weights_file": True}, flash_region="QSPI")
    assert report.warnings[0].startswith("FLASH_REGION does not place m0.weights")


def test_the_example_rejects_bad_updates_and_switches_to_a_good_one(tmp_path):
    project = CMakeProject(EXAMPLES / "update", tmp_path / "build dir")
    assert "warning" not in (project.configure() + project.build()).lower()
    said = run(*QEMU, "-kernel", project.build_dir / "firmware.elf")
    old = project.manifest("gauge")["weights_file"]["weights_hash"]
    new = json.loads((project.build_dir / "update/gauge.json").read_text())["weights_file"]["weights_hash"]
    before, after = f"weights {old} from the linked copy: charge 50%", f"weights {new} from slot A: charge 70%"
    assert said == (
        f"start {before} damaged update in slot A: rejected {before} good update in slot A: accepted {after} "
        f"unfinished update in slot B: rejected {after}"
    )


@pytest.mark.slow
def test_models_that_share_code_and_a_tight_ram_take_new_weights(tmp_path):
    lines = FIRMWARE
    for seed, (name, keyword) in enumerate({"a": "LINK_WEIGHTS", "b": "WEIGHTS_FILE"}.items()):
        save_network(tmp_path / f"{name}.onnx", seed)
        lines += (
            f"onnx2c_add_model({name} MODEL {name}.onnx TARGET firmware SELF_TEST {keyword} RAM_RESERVE ${{KEPT}}\n"
        )
        lines += f"  COMPILE_OPTIONS {' '.join(WARNINGS)})\n"
    project = CMakeProject.create(tmp_path, lines, {"main.c": TEST_BOTH, "link.ld": LINK_SCRIPT})
    generated = project.build_dir / "onnx2c-models/generated/firmware"
    roomy = compile_model(tmp_path / "a.onnx", tmp_path / "alone", cpu="cortex-m4", weights_file=True)["ram_bytes"]
    said = project.configure(f"-DKEPT={65536 - 2 * roomy + 1}")
    assert f"{generated}/b.weights is neither linked" in said
    assert "b shares 64 bytes" in said
    assert project.manifest("b")["ram_bytes"] < roomy
    project.build()

    def hash_seen_in(folder):
        return run(*QEMU, "-kernel", project.build_dir / "firmware", cwd=folder)

    assert hash_seen_in(generated) == project.manifest("b")["weights_file"]["weights_hash"]
    for seed, name in enumerate("ab", 2):
        save_network(tmp_path / f"{name}.onnx", seed)
        update = compile_model(tmp_path / f"{name}.onnx", tmp_path / "update", like=generated / f"{name}.json")
    assert hash_seen_in(tmp_path / "update") == update["weights_file"]["weights_hash"]

    assert re.findall(r" -c \S.*?/([\w.]+\.c)\b", project.build()) == ["a.weights.c"]
    for file in "a.weights", "b.weights":
        assert (generated / file).read_bytes() == (tmp_path / "update" / file).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("keyword", ["FLASH_REGION", "OVERFLOW_REGION"])
def test_the_linked_copy_goes_to_another_region(keyword, tmp_path):
    script = LINK_SCRIPT.replace("MEMORY {", "MEMORY { QSPI (rx) : org = 0x100000, len = 64K")
    lines = FIRMWARE + f"onnx2c_add_model(scale MODEL m.onnx TARGET firmware LINK_WEIGHTS {keyword} QSPI"
    lines += " FLASH_RESERVE 250K)" if keyword == "OVERFLOW_REGION" else ")"
    project = CMakeProject.create(tmp_path, lines, {"main.c": PRINT_FROM_LINKED, "link.ld": script})
    save_table_model(tmp_path / "m.onnx", 2000)
    assert "warning" not in (project.configure() + project.build()).lower()
    assert re.fullmatch(r"result 4 from 0x10\w{4}", run(*QEMU, "-kernel", project.build_dir / "firmware"))


def test_cmake_refuses_like(tmp_path):
    lines = "find_package(onnx2c REQUIRED)\nonnx2c_add_model(m MODEL m.onnx LIKE old.json)"
    said = CMakeProject.create(tmp_path, lines, {}, board=False).configure(fails=True)
    assert "a build does not take it. Build with WEIGHTS_FILE or LINK_WEIGHTS" in said
    assert "is LIKE" not in said
