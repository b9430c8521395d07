"""Rules of Arm's calling convention that running the kernels does not show, checked in their machine code."""

import re
import subprocess

import numpy as np
import pytest
from kernels.rig import compile_with_clang
from networks import residual_network

from onnx2c import compile_model
from onnx2c.target.cpu import parse_cpu

_BELOW_SP_OR_LITERAL = r"\[sp, #-\d+\](?!!)|\[pc|\.word|\.short"


@pytest.mark.parametrize(
    ("cpu", "dtype"),
    [("m0", np.int8), ("m3", np.int8), ("m4", np.int8), ("m4", np.float32), ("m55", np.int8), ("m55", np.float32)],
)
def test_assembly(tmp_path, cpu, dtype):
    compile_model(residual_network(dtype, rows=6)[1], tmp_path, cpu=f"cortex-{cpu}")
    flags = [f"-mcpu=cortex-{cpu}", "-mthumb", "-mfloat-abi=softfp", *["-D__ARM_FEATURE_BTI_DEFAULT"] * (cpu == "m55")]
    subprocess.run(["arm-none-eabi-gcc", *flags, "-c", "model.c"], cwd=tmp_path, check=True)
    machine = ["-marmv8.1-m.main"] * (cpu == "m55")
    listing = subprocess.check_output(["arm-none-eabi-objdump", "-d", *machine, "model.o"], cwd=tmp_path, text=True)
    routines = re.findall(r"^0+ <model_asm_\w+>:\n(.*?)(?:\n\n|\Z)", listing, re.MULTILINE | re.DOTALL)
    assert routines
    for routine in routines:
        assert not re.search(_BELOW_SP_OR_LITERAL, routine)
        assert all(int(step) % 4 == 0 for step in re.findall(r"\tsp, (?:sp, )?#(\d+)", routine))
        assert ("\tbti" in routine.partition("\n")[0]) == (cpu == "m55")


@pytest.mark.parametrize("core", ["cortex-m33", "cortex-m85+nomve+nofp"])
def test_under_branch_protection_no_branch_needs_a_landing_pad(tmp_path, core):
    """Arm exempts only `bx lr`, and a load of pc that pops the stack."""
    compile_model(residual_network(np.int8, rows=6)[1], tmp_path, cpu=core)
    compile_with_clang(parse_cpu("cortex-m33"), tmp_path / "model.c", ["-mbranch-protection=standard", "-w"])
    command = ["arm-none-eabi-objdump", "-d", "--no-show-raw-insn", "-marmv8.1-m.main", "model.o"]
    listing = subprocess.check_output(command, cwd=tmp_path, text=True)
    routines = re.findall(r"^\w+ <model_asm_\w+>:\n(.*?)(?:\n\n|\Z)", listing, re.MULTILINE | re.DOTALL)
    assert any("str.w\tlr, [sp]" in routine for routine in routines)
    for routine in routines:
        assert "\tbti" in routine.partition("\n")[0]
        for branch in re.findall(r"\t(bl?x\t.*|.*\bpc\b.*)", routine):
            assert re.fullmatch(r"bx\tlr|pop\S*\t{.*pc}|ldmia.w\tsp!, {.*pc}|ldr.w\tpc, \[sp\], #4", branch)
