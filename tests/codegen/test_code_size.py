"""`flash_bytes` against what the linker makes of the model alone, at -O2 and -Os."""

import itertools

import numpy as np
import pytest
from networks import Network, residual_network
from support import compiled, parse

from benchmarks.networks import NETWORKS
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


def half_floats():
    return parse("(float16[4, 8] x) => (y) { s = Sigmoid (x) p = Mul (s, x) y = ReduceSum <keepdims = 0> (p) }")


def half_weights():
    return NETWORKS["cnn_f16"].model()


def rounded_blocks():
    return NETWORKS["perceptron_int4"].model()


def group_norms():
    return NETWORKS["group_norms_int8"].model()


def scaled_sums():
    return NETWORKS["bc_resnet_int8"].model()


MODELS = (recurrent, library_calls, equal_blocks, integer_network, half_floats)
MODELS += (half_weights, rounded_blocks, group_norms, scaled_sums)
CPUS = ("cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55", "rv32i", "rv32imc")
QUICK = ((recurrent, "cortex-m0plus"), (library_calls, "cortex-m4"), (integer_network, "rv32imc"))


@pytest.mark.parametrize(
    ("model", "cpu"),
    [pytest.param(*case, marks=[] if case in QUICK else pytest.mark.slow) for case in itertools.product(MODELS, CPUS)],
)
def test_it_is_never_under_and_stays_near(model, cpu, tmp_path):
    compilation, core = compiled(model(), cpu=cpu), Options.parse(cpu=cpu).cpu
    compilation.write(tmp_path)
    sizes = []
    for level in ("-O2", "-Os"):
        code = qemu.compile_object(core, tmp_path / "model.c", [level])
        sizes.append(qemu.flash_bytes(core, code, ["model_run", "model_init"], [level]))
    weights = compilation.manifest["weight_bytes"]
    linked_code, estimated_code = max(sizes) - weights, compilation.manifest["flash_bytes"] - weights
    factor = 3 if model is equal_blocks else 2  # its kernels are tiny, and declare the size of their general case
    assert linked_code <= estimated_code <= factor * linked_code + 4096


@pytest.mark.slow
@pytest.mark.parametrize("cpu", ["esp32", "esp32s3"])
@pytest.mark.parametrize("model", MODELS)
def test_it_is_never_under_on_an_esp32(model, cpu, tmp_path):
    """It may be far over, as the board's FPU does what its table of routines charges for."""
    compilation, core = compiled(model(), cpu=cpu), Options.parse(cpu=cpu).cpu
    compilation.write(tmp_path)
    code = qemu.compile_object(core, tmp_path / "model.c", ["-O2"])
    assert qemu.flash_bytes(core, code, ["model_run", "model_init"], ["-O2"]) <= compilation.manifest["flash_bytes"]
