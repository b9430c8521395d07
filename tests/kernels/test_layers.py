"""Single layers of awkward shape, from ONNX to running C, against ONNX Runtime."""

import numpy as np
import pytest
from networks import Network
from support import Built, oracle

from onnx2c.ir.evaluate import run_program


def add_random_layer(net):
    def pick(*options):
        return options[net.random.integers(len(options))]

    rank = pick(1, 2, 2)
    channels, kernel = pick(1, 3, 7, 33), [pick(1, 2, 3, 5) for _ in range(rank)]
    strides, dilations = ([pick(1, 1, 2, 3) for _ in range(rank)] for _ in range(2))
    pads = [int(net.random.integers(taps)) for taps in kernel * 2]
    shape = pick(1, 1, 2), *((taps - 1) * gap + pick(1, 4, 7) for taps, gap in zip(kernel, dilations, strict=True))
    x = net.input(*shape, channels)
    window = {"strides": strides, "pads": pads, "relu": pick(True, False)}
    kind = pick("plain", "plain", "depthwise", "multiplier", "grouped", "max", "mean", "add", "dense")
    if kind in ("max", "mean"):
        extra = {"count_include_pad": pick(0, 1)} if kind == "mean" else {}
        return net.apply("MaxPool" if kind == "max" else "AveragePool", x, kernel_shape=kernel, **window, **extra)
    if kind == "add":
        return net.apply("Add", x, net.input(*shape, channels), relu=window["relu"])
    if kind == "dense":
        return net.dense(net.input(pick(1, 3), channels), pick(1, 3, 7, 33))
    group = {"plain": 1, "grouped": 3 if channels % 3 == 0 else 1}.get(kind, channels)
    filters = group * {"depthwise": 1, "multiplier": 2}.get(kind, pick(1, 3, 7, 11))
    return net.conv(x, filters, kernel, group=group, dilations=dilations, per_channel=pick(True, False), **window)


@pytest.mark.parametrize(
    ("dtype", "cpu"),
    [
        *(("int8", cpu) for cpu in ("generic", "cortex-m0plus", "cortex-m3", "cortex-m4", "cortex-m55")),
        *((dtype, cpu) for dtype in ("uint8", "float32") for cpu in ("generic", "cortex-m4")),
    ],
)
def test_awkward_layers_are_within_one_step_of_onnx_runtime(dtype, cpu, tmp_path):
    net = Network(dtype, seed=list((dtype + cpu).encode()))
    model, inputs = net.model(*(add_random_layer(net) for _ in range(20))), net.data()
    built = Built(model, tmp_path, cpu=cpu)
    results = built.outputs(*inputs)
    for got, want in zip(results, oracle(model, inputs), strict=True):
        np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=1 if net.is_quantized else 1e-4)
    if net.is_quantized:
        assert not built.manifest["uses_float"]
        for got, exact in zip(results, run_program(built.compilation.plan.program, inputs), strict=True):
            np.testing.assert_array_equal(got, exact)
