"""A generated file is right, or does not build, whatever flags it meets."""

import subprocess

import numpy as np
import pytest
from kernels.rig import compile_with_clang
from networks import Network
from support import WARNINGS, Built, compiled, parse

from onnx2c.target.cpu import parse_cpu
from onnx2c.verify import qemu

# Fast math would drop the test for NaN, cancel the sum, and multiply by a rounded reciprocal.
FRAGILE = (
    "(float[8] x, float[8] big) => (n, r, q) <float k = {41}> "
    "{ n = IsNaN (x) s = Add (x, big) r = Sub (s, big) q = Div (x, k) }"
)


def assert_exact(folder, cpu, flags):
    x, big = np.array([np.nan, np.inf, 0.3, 1.7, 41, 82, 5, 47], np.float32), np.full(8, 12582912, np.float32)
    is_nan, rounded, quotient = Built(parse(FRAGILE), folder, cpu=cpu, flags=flags).outputs(x, big)
    np.testing.assert_array_equal(is_nan, np.isnan(x))
    np.testing.assert_array_equal(rounded, np.round(x))
    return quotient, x / np.float32(41)


@pytest.mark.parametrize(
    ("cpu", "flags"),
    [
        ("cortex-m4", "-Ofast"),
        ("cortex-m4", "-Os -ffinite-math-only"),
        ("cortex-m4", "-O2 -freciprocal-math"),
        ("cortex-m0", "-Os -funsafe-math-optimizations"),
        ("cortex-m55", "-O2 -ffast-math -flto"),
        ("rv32imafc", "-O2 -ffast-math"),
    ],
)
def test_gcc_is_exact_under_fast_math(tmp_path, cpu, flags):
    np.testing.assert_array_equal(*assert_exact(tmp_path, cpu, flags.split()))


def test_clang_does_not_reassociate(tmp_path, monkeypatch):
    monkeypatch.setattr(qemu, "compile_object", compile_with_clang)
    assert_exact(tmp_path, "cortex-m4", ["-O2", "-fassociative-math", "-fno-signed-zeros", "-fno-trapping-math"])


@pytest.mark.parametrize("flag", ["-ffast-math", "-ffinite-math-only"])
def test_clang_refuses_finite_math_only_for_floats(tmp_path, flag):
    for kind in "float", "int32":
        compiled(parse(f"({kind}[4] x) => (y) {{ y = Neg (x) }}")).write(tmp_path)
        done = subprocess.run(["clang", flag, "-fsyntax-only", tmp_path / "model.c"], capture_output=True, text=True)
        assert (done.returncode != 0, "-fno-fast-math" in done.stderr) == (kind == "float", kind == "float")


@pytest.mark.parametrize("target", ["avr", "msp430"])
def test_an_int_of_16_bits_stops_the_build(tmp_path, target):
    compiled(parse("(int8[4] x) => (y) { y = Neg (x) }")).write(tmp_path)
    command = ["clang", f"--target={target}", "-ffreestanding", "-nostdlibinc", "-fsyntax-only", tmp_path / "model.h"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode
    assert "needs an int of 32 bits" in done.stderr


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    sources = {}
    for cpu in "cortex-m0", "cortex-m4":
        folder, net = tmp_path_factory.mktemp(cpu), Network()
        compiled(net.model(net.conv(net.input(1, 4, 4, 4), 4)), cpu=cpu).write(folder)
        sources[cpu] = folder / "model.c"
    return sources


@pytest.mark.parametrize(
    ("compiler", "cpu", "flags", "outcome"),
    [
        ("gcc", "cortex-m4", "-O2 -ffixed-r9", "refused"),
        ("gcc", "cortex-m4", "-Os -ffixed-r10", "refused"),
        ("gcc", "cortex-m4", "-O2 -fpic -msingle-pic-base", "refused"),
        ("clang", "cortex-m0", "-O2 -ffixed-r9", "refused"),
        ("gcc", "cortex-m0", "-Os -fpic -msingle-pic-base", "refused"),
        ("clang", "cortex-m4", "-O2 -ffixed-r9", "refused"),
        ("clang", "cortex-m4", "-O2 -frwpi", "portable"),
        ("gcc", "cortex-m4", "-O2 -mfdpic", "portable"),
        ("gcc", "cortex-m4", "-O2 -ffixed-r9 -DONNX2C_PORTABLE", "portable"),
        ("gcc", "cortex-m4", "-O2 -ffixed-r9 -DONNX2C_BORROW_REGISTERS", "tuned"),
        ("gcc", "cortex-m4", "-O0 -fpic", "tuned"),
        ("gcc", "cortex-m0", "-Os -fpic", "tuned"),
        ("clang", "cortex-m0", "-Oz", "tuned"),
    ],
)
def test_assembly_never_borrows_a_reserved_register(tuned, capfd, compiler, cpu, flags, outcome):
    def build():
        if compiler == "clang":
            return compile_with_clang(parse_cpu(cpu), tuned[cpu], [*WARNINGS, *flags.split()])
        code = tuned[cpu].with_suffix(".o")
        command = ["arm-none-eabi-gcc", f"-mcpu={cpu}", *WARNINGS, *flags.split(), "-c", tuned[cpu], "-o", code]
        subprocess.run(command, check=True)
        return code

    if outcome == "refused":
        with pytest.raises(subprocess.CalledProcessError):
            build()
        assert "the flags reserve a register" in capfd.readouterr().err
    else:
        assert (b"model_asm_" in build().read_bytes()) == (outcome == "tuned")


def test_a_link_for_size_is_not_taken_for_a_reserved_register(tuned, tmp_path):
    gcc = ["arm-none-eabi-gcc", "-mcpu=cortex-m0", "-flto"]
    subprocess.run([*gcc, "-O2", "-c", tuned["cortex-m0"], "-o", "model.o"], cwd=tmp_path, check=True)
    subprocess.run([*gcc, "-Os", "-nostartfiles", "-Wl,-e,model_run", "model.o"], cwd=tmp_path, check=True)
    assert b"model_asm_" in (tmp_path / "a.out").read_bytes()
