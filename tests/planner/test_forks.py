"""A stream with several results, so that a tensor which feeds several branches never exists whole."""

import numpy as np
import pytest
from networks import Network
from support import Built, oracle, parse

from onnx2c.planner.plan import Stream, buffers_written

SIDE, CHANNELS = 32, 16
WIDE = SIDE * SIDE * CHANNELS


def heads(dtype, batch=1):
    net = Network(dtype)
    wide = net.conv(net.input(batch, SIDE, SIDE, 1), CHANNELS)
    net.output(net.apply("MaxPool", wide, kernel_shape=[4, 4], strides=[4, 4]))
    net.output(net.apply("GlobalAveragePool", wide))
    return net, net.model(net.conv(net.conv(wide, 4), 1))


def most_results(plan):
    return max(len(buffers_written(step)) for step in plan.steps if isinstance(step, Stream))


@pytest.mark.parametrize(
    ("dtype", "batch", "options"),
    [
        ("int8", 1, {}),
        ("int8", 2, {"step": 3000}),
        ("float32", 1, {"cpu": "cortex-m4"}),
        ("int8", 1, {"cores": 2}),
    ],
)
def test_three_heads_share_one_stream(dtype, batch, options, tmp_path):
    net, model = heads(dtype, batch)
    options = options or {"external": [port.name for port in model.graph.output[:2]]}
    built, inputs = Built(model, tmp_path, optimize="ram", **options), net.data()
    plan = built.compilation.plan
    assert most_results(plan) == 3
    assert plan.arena_bytes < 0.6 * batch * WIDE * net.dtype.itemsize
    for got, want in zip(built.outputs(*inputs), oracle(model, inputs), strict=True):
        np.testing.assert_allclose(got.astype(float), want, atol=2 if net.is_quantized else 1e-4)


def test_a_side_branch_that_is_read_late_does_not_keep_its_source(tmp_path):
    net = Network()
    wide = net.conv(net.input(1, SIDE, SIDE, 1), CHANNELS)
    deep = net.apply("MaxPool", net.conv(wide, 2), kernel_shape=[4, 4], strides=[4, 4])
    deep = net.apply("Mul", deep, net.apply("GlobalAveragePool", deep))  # no stream gets past this
    side = net.apply("AveragePool", wide, kernel_shape=[4, 4], strides=[4, 4])
    model, inputs = net.model(net.apply("Concat", deep, side, channels=CHANNELS + 2, axis=1)), net.data()
    built = Built(model, tmp_path, optimize="ram")
    assert built.compilation.plan.arena_bytes < 0.6 * WIDE
    np.testing.assert_allclose(built.outputs(*inputs)[0].astype(float), oracle(model, inputs)[0], atol=2)


def test_a_stream_ends_in_an_arg_max(tmp_path):
    weights = ", ".join(map(str, np.linspace(-1, 1, CHANNELS)))
    model = parse(f"""(float[1,1,n,{SIDE}] x) => (y) <float[{CHANNELS},1,1,1] w = {{{weights}}}> {{
        classes = Conv(x, w)  waves = Sin(classes)  best = ArgMax<axis = 1>(waves)  y = Cast<to = 2>(best) }}""")
    built = Built(model, tmp_path, optimize="ram", dim=f"n=1..{SIDE}")
    x = np.random.default_rng(0).uniform(1, 9, (1, 1, 19, SIDE)).astype(np.float32)
    assert built.compilation.plan.arena_bytes < 4 * WIDE / 8
    np.testing.assert_array_equal(built.outputs(x)[0], oracle(model, [x])[0])
