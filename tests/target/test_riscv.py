"""RISC-V ISA strings, and models on QEMU's `virt` board."""

import numpy as np
import pytest
from support import Built, oracle, parse

from onnx2c.errors import UsageError
from onnx2c.target.cpu import Feature, parse_cpu


@pytest.mark.parametrize(
    ("isa", "is_tuned", "has_fpu"),
    [
        ("rv32imc", True, False),
        (" RV32IMAFC ", True, True),
        ("rv32gc", True, True),
        ("rv32imc_zicsr_zifencei", True, False),
        ("rv32imafc_zicsr_zifencei_xesppie", True, True),
        ("rv32i2p1_m2p0_c2p0_zicsr2p0", True, False),
        ("rv32ic_zmmul", True, False),
        ("rv32i_zifencei", False, False),
        ("rv32emc", False, False),
    ],
)
def test_an_isa_string_gives_its_features(isa, is_tuned, has_fpu):
    cpu = parse_cpu(isa)
    assert cpu.has(Feature.RISCV)
    assert (cpu.has(Feature.RV32IM), cpu.has(Feature.FPU)) == (is_tuned, has_fpu)


@pytest.mark.parametrize("isa", ["rv64gc", "rv32", "rv32mc", "rv32imc+nofp"])
def test_other_strings_are_refused_with_an_example(isa):
    with pytest.raises(UsageError, match="rv32imc"):
        parse_cpu(isa)


@pytest.mark.parametrize("cpu", ["rv32imc", "rv32imafc", "rv32gc", "rv32imfc", "rv32i", "rv32ec"])
def test_a_model_that_needs_libm_runs(cpu, tmp_path):
    model = parse("(float[2,3] x) => (float[2,3] y) { s = Sinh(x) \n y = Softmax(s) }")
    x = np.array([[-1, 0, 2], [0.5, -3, -200]], np.float32)
    np.testing.assert_allclose(Built(model, tmp_path, cpu=cpu).outputs(x)[0], oracle(model, [x])[0], atol=1e-6)
