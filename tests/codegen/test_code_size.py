"""`flash_bytes` against what the linker makes of the model alone, at -O2."""

import numpy as np
import pytest
from networks import Network, residual_network
from support import compiled, parse

from onnx2c.options import Options
from onnx2c.verify import qemu


def recurrent():
    net = Network(np.float32)
    weights = (net.constant(net.random.normal(size=(1, 24, size)).astype("f")) for size in (5, 8))
    model = parse("(float[6, 1, 5] x) => (y) { y = GRU <hidden_size = 8> (x, c0, c1) }")
    model.graph.initializer.extend(net.constants[: len(list(weights))])
    return model


def library_calls():
    return parse(
        "(float[9] x, int64[9] i) => (y, j) { s = Sin (x) p = Pow (s, x) d = Cast <to = 11> (p) y = Exp (d) "
        "k = Cast <to = 7> (x) j = Div (i, k) }"
    )


def equal_blocks():
    net = Network(np.float32)
    x = net.input(1, 4, 4, 4)
    for _ in range(60):
        x = net.apply("Add", x, net.apply("Sigmoid", net.conv(x, 4, 1)))
    return net.model(x)


def integer_network():
    return residual_network()[1]


def cases(fast, cpus):
    models = (recurrent, library_calls, equal_blocks, integer_network)
    return [pytest.param(m, cpu, marks=[pytest.mark.slow] * ((m, cpu) not in fast)) for m in models for cpu in cpus]


@pytest.mark.parametrize(
    ("model", "cpu"),
    cases(
        fast=[(recurrent, "cortex-m0plus"), (library_calls, "cortex-m4"), (equal_blocks, "cortex-m4")],
        cpus=["cortex-m0plus", "cortex-m4", "rv32imc"],
    ),
)
def test_it_is_never_under_and_little_over(model, cpu, tmp_path):
    compilation, core = compiled(model(), cpu=cpu), Options.parse(cpu=cpu).cpu
    compilation.write(tmp_path)
    code = qemu.compile_object(core, tmp_path / "model.c", ["-O2"])
    linked = qemu.flash_bytes(core, code, ["model_run", "model_init"], ["-O2"])
    share = 0.3 if model is equal_blocks else 0.15  # its flash is mostly tiny functions, which the compiler folds
    assert linked <= compilation.manifest["flash_bytes"] <= linked + max(share * linked, 2048)
