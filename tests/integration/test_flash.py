"""A build measures flash with the firmware's compiler, and records options that give its plan with none."""

import json
from pathlib import Path

import onnx
import pytest
from networks import residual_network
from support import compiled

from onnx2c import compile_model
from onnx2c.errors import BudgetError
from onnx2c.integration import firmware
from onnx2c.integration.cache import Cache
from onnx2c.integration.job import Home, Job, Memory, Report
from onnx2c.integration.request import Model
from onnx2c.target.cpu import parse_cpu
from onnx2c.target.toolchain import Toolchain
from onnx2c.verify import qemu

CPU = "cortex-m4"


def gcc(*flags):
    return Toolchain(("arm-none-eabi-gcc",), (*qemu.cpu_flags(parse_cpu(CPU)), *flags))


def build(folder, toolchain, flash=2**20, **options):
    onnx.save(residual_network()[1], folder / "m.onnx")
    homes = {"ram": Home("unknown"), "flash": Home(Memory("FLASH", flash, holds_firmware=False))}
    job = Job(Model(folder / "m.onnx", {"name": "m", "cpu": CPU, **options}, {}), toolchain, homes, Path("generated"))
    report = Report(str.upper)
    (built,) = firmware.build([job], Cache(folder / "cache"), report)
    return built.compiled, report


@pytest.mark.parametrize("flags", [["-O2"], ["-Os", "-flto", "-ffunction-sections", "-fdata-sections"]])
def test_it_is_what_the_compiler_makes_with_the_library_routines(flags, tmp_path):
    plan, _ = build(tmp_path, gcc(*flags))
    code = qemu.compile_object(parse_cpu(CPU), plan.folder / "m.c", flags[:1])
    linked = qemu.flash_bytes(parse_cpu(CPU), code, ["m_run", "m_init"], flags[:1])
    assert linked <= plan.manifest["flash_bytes"] <= linked + 2048
    assert plan.manifest["flash_bytes"] < compiled(residual_network()[1], cpu=CPU).manifest["flash_bytes"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*the smallest kernels")
def test_a_budget_that_only_the_measure_meets_can_still_be_updated(tmp_path):
    with pytest.raises(BudgetError) as refusal:
        build(tmp_path, gcc("-Os"), flash=1, weights_file=True)
    with pytest.raises(BudgetError):
        compiled(residual_network()[1], cpu=CPU, weights_file=True, flash=refusal.value.needed)
    plan, _ = build(tmp_path, gcc("-Os"), flash=refusal.value.needed, weights_file=True)
    assert json.loads((plan.folder / "m.json").read_text())["flash_bytes"] == refusal.value.needed
    compile_model(tmp_path / "m.onnx", tmp_path / "update", like=plan.folder / "m.json")
    compile_model(tmp_path / "m.onnx", tmp_path / "again", **plan.options)
    for folder in ("update", "again"):
        assert (tmp_path / folder / "m.c").read_text() == (plan.folder / "m.c").read_text()


def test_a_compiler_that_fails_leaves_the_estimate_and_says_why(tmp_path):
    plan, report = build(tmp_path, gcc("-O2", "-fno-such-flag"))
    assert plan.manifest["flash_bytes"] == compiled(residual_network()[1], cpu=CPU).manifest["flash_bytes"]
    assert any("is an estimate" in note and "-fno-such-flag" in note for note in report.notes)
