"""Models of one firmware store equal constants and kernels once."""

import re

import numpy as np
import onnx
import pytest
from integration.projects import FIRMWARE, LINK_SCRIPT, QEMU, CMakeProject, run, save_table_model
from networks import Network
from support import WARNINGS, compiled

from onnx2c import compiler
from onnx2c.integration.cache import Cache

MAIN = """
#include "a.h"
#include "b.h"
static a_arena_t a;
static b_arena_t b;
int main(void) { return !(a_self_test(&a) && b_self_test(&b)); }
"""


def with_head(classes, dtype=np.int8):
    """One backbone, whatever the head."""
    net = Network(dtype)
    x = net.pooled(net.conv(net.conv(net.input(1, 6, 6, 8), 32), 64))
    return net.model(net.dense(x, classes))


@pytest.mark.parametrize("flags", ["-Os", pytest.param("-O2 -flto", marks=pytest.mark.slow)])
def test_two_heads_on_one_backbone_fit_where_two_copies_would_not(tmp_path, flags):
    lines = FIRMWARE + f'string(APPEND CMAKE_C_FLAGS " {flags}")\n'
    for name, classes in {"a": 3, "b": 5}.items():
        onnx.save(with_head(classes), tmp_path / f"{name}.onnx")
        lines += f"onnx2c_add_model({name} MODEL {name}.onnx TARGET firmware SELF_TEST FLASH_RESERVE 212K\n"
        lines += f"  COMPILE_OPTIONS {' '.join(WARNINGS)})\n"
    project = CMakeProject.create(tmp_path, lines, {"main.c": MAIN, "link.ld": LINK_SCRIPT})
    assert re.search(r"b shares 2\d,\d+ bytes", project.configure())
    assert sum(project.manifest(name)["flash_bytes"] for name in "ab") > 44 * 1024
    project.build()
    run(*QEMU, "-kernel", project.build_dir / "firmware")
    symbols = run("arm-none-eabi-nm", "--size-sort", "--radix=d", project.build_dir / "firmware")
    assert len([size for size in re.findall(r"(\d+) \w ", symbols) if int(size) > 18_000]) == 1
    assert symbols.count(" a_asm_") > symbols.count(" b_asm_")


@pytest.mark.parametrize(("cpu", "dtype"), [("cortex-m4", np.int8), ("generic", np.float32)])
def test_a_kernel_that_reads_other_weights_is_another_kernel(cpu, dtype):
    def kernels(name, seed):
        net = Network(dtype, seed)
        model = net.model(net.conv(net.input(1, 6, 6, 8), 16))
        found = compiled(model, name=name, cpu=cpu).files.inventory()
        return {item["digest"] for key, item in found.items() if re.fullmatch(r"conv_\d+", key)}

    assert kernels("a", 0) == kernels("b", 0)
    assert kernels("a", 0) - kernels("a", 1)


def test_a_model_is_not_planned_again_to_be_linked(tmp_path, monkeypatch):
    planned, real, model = [], compiler.translate, tmp_path / "m.onnx"
    monkeypatch.setattr(compiler, "translate", lambda *given: planned.append(given) or real(*given))
    save_table_model(model, 100)
    cache = Cache(tmp_path / "cache")
    alone = cache.compile(model, {"name": "m"})
    linkage = {"overflow": list(alone.inventory)}
    source = (cache.link(model, alone, linkage).folder / "m.c").read_text()
    assert "M_OVERFLOW_SECTION" in source
    assert len(planned) == 1
    # A later run has the record, and not the plan.
    assert (Cache(tmp_path / "other").link(model, alone, linkage).folder / "m.c").read_text() == source
