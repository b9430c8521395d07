"""What holds whichever compiler and optimisation level a firmware has."""

import subprocess

import numpy as np
import pytest
from kernels.rig import compile_with_clang
from networks import residual_network
from support import Built, oracle, parse

from onnx2c.verify import qemu

LEVELS = ("-O1", "-O2", "-O3", "-Os", "-Oz")


def small_nests():
    """Loops that are short enough to unroll whole, and then spill."""
    model = parse(
        "(float[8, 12] a, float[12, 8] b, int32[8, 12] c, int32[12, 8] d, float[9, 8] e) => (p, q, t) "
        "{ p = MatMul (a, b) q = MatMul (c, d) t = Transpose (e) }"
    )
    kinds = zip([(8, 12), (12, 8), (8, 12), (12, 8), (9, 8)], "ffiif", strict=True)
    return model, [np.arange(rows * columns, dtype=kind).reshape(rows, columns) % 7 for (rows, columns), kind in kinds]


def network(dtype):
    net, model = residual_network(dtype, rows=8)
    return model, net.data()


def assert_right_within_its_stack(model, inputs, folder, cpu, flags):
    built = Built(model, folder, cpu=cpu, flags=flags)
    (outcome,) = built.run(inputs)
    for got, expected in zip(outcome.outputs, oracle(model, inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=2 if got.dtype == np.int8 else 1e-4)
    assert 0 < outcome.stack_bytes <= built.manifest["stack_bytes"]


@pytest.fixture(params=["gcc", "clang"])
def compiler(request, monkeypatch):
    if request.param == "clang":
        monkeypatch.setattr(qemu, "compile_object", compile_with_clang)


@pytest.mark.parametrize(
    "level", [pytest.param(level, marks=[pytest.mark.slow] * (level != "-O3")) for level in LEVELS]
)
def test_the_stack_bound_of_loop_nests(compiler, level, tmp_path):
    assert_right_within_its_stack(*small_nests(), tmp_path, "cortex-m55", [level, "-DONNX2C_PORTABLE"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "dtype", "level"),
    [("cortex-m0plus", np.int8, "-O1"), ("cortex-m4", np.float32, "-Oz"), ("cortex-m55", np.int8, "-O3")],
)
def test_the_stack_bound_of_kernels(compiler, cpu, dtype, level, tmp_path):
    assert_right_within_its_stack(*network(dtype), tmp_path, cpu, [level])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cpu", "dtype"), [("cortex-m33", np.int8), ("cortex-m55", np.int8), ("cortex-m7", np.float32)]
)
def test_clang_with_link_time_optimisation(cpu, dtype, tmp_path, monkeypatch):
    def compile_object(core, source, flags):
        bitcode, code = compile_with_clang(core, source, [*flags, "-flto"]), source.with_suffix(".lto.o")
        subprocess.run(["ld.lld", "--relocatable", bitcode, "-o", code], check=True)
        return code

    monkeypatch.setattr(qemu, "compile_object", compile_object)
    assert_right_within_its_stack(*network(dtype), tmp_path, cpu, ["-O2"])
