"""A Map that moves or blends rows joins a stream, so a decoder holds only its skips."""

import numpy as np
import pytest
from networks import Network, Value
from support import Built, compiled, oracle, parse

from onnx2c.ir.evaluate import run_program
from onnx2c.ir.layers import ChannelSum
from onnx2c.planner.plan import Stream
from onnx2c.report.layers import layer_facts

SIDE, CHANNELS = 32, 8


def resized(net, x, factor=2, **attributes):
    scales = Value(net.constant(np.float32([1, 1, factor, factor])), 0)
    return net.apply("Resize", x, Value("", 0), scales, **attributes)


def transposed(net, x, taps):
    weights = net._weights((x.channels, CHANNELS, taps, taps), per_channel=False)
    pads = [taps // 2 - 1] * 4
    return net.apply("ConvTranspose", x, Value(weights, 0), relu=True, channels=CHANNELS, strides=[2, 2], pads=pads)


def cropped(net, x):
    bounds = (Value(net.constant(np.int64(each)), 0) for each in ([8, 8], [8 + SIDE] * 2, [2, 3]))
    return net.apply("Slice", resized(net, x, 3), *bounds)


UPSAMPLINGS = {
    "nearest": resized,
    "linear": lambda net, x: resized(net, x, mode="linear"),
    "corners": lambda net, x: resized(net, x, mode="linear", coordinate_transformation_mode="align_corners"),
    "cubic": lambda net, x: resized(net, x, mode="cubic"),
    "transposed 2": lambda net, x: transposed(net, x, 2),
    "transposed 4": lambda net, x: transposed(net, x, 4),
    "cropped": cropped,
}


@pytest.mark.parametrize(("name", "dtype"), [*((name, "int8") for name in UPSAMPLINGS), ("linear", "float32")])
def test_a_decoder_never_holds_a_whole_feature_map(name, dtype, tmp_path):
    net = Network(dtype)
    skip = net.conv(net.input(2, SIDE, SIDE, 1), CHANNELS)
    low = net.conv(net.apply("MaxPool", skip, kernel_shape=[2, 2], strides=[2, 2]), CHANNELS)
    joined = net.apply("Concat", UPSAMPLINGS[name](net, low), skip, channels=2 * CHANNELS, axis=1)
    model, inputs = net.model(net.conv(joined, 1)), net.data()
    built = Built(model, tmp_path, optimize="ram")
    plan, (found,) = built.compilation.plan, built.outputs(*inputs)
    assert [type(step) for step in plan.steps] == [Stream]
    assert plan.arena_bytes < 2 * SIDE * SIDE * CHANNELS * net.dtype.itemsize * 0.6
    assert built.manifest["uses_float"] != net.is_quantized
    np.testing.assert_allclose(found, run_program(plan.program, inputs)[0], rtol=0, atol=1e-4)
    np.testing.assert_allclose(found.astype(float), oracle(model, inputs)[0], atol=2 if net.is_quantized else 1e-4)


@pytest.mark.parametrize("cpu", ["generic", "cortex-m55"])
def test_an_image_is_quantised_and_transposed_in_place(cpu, tmp_path):
    model = parse("""(float[1,3,30,31] x) => (y) <float scale = {0.02}, int8 zero = {-3}> {
        q = QuantizeLinear(x, scale, zero)  y = Transpose<perm = [0, 2, 3, 1]>(q) }""")
    built, x = Built(model, tmp_path, cpu=cpu), np.random.default_rng(0).standard_normal((1, 3, 30, 31), np.float32)
    np.testing.assert_array_equal(built.outputs(x)[0], oracle(model, [x])[0])
    assert built.manifest["arena_bytes"] < x.nbytes + 16


def test_a_mean_over_an_image_that_is_channels_last_is_a_layer():
    model = parse("(float[1,5,6,4] x) => (y) <int64[2] axes = {1, 2}> { y = ReduceMean<keepdims = 0>(x, axes) }")
    program, x = compiled(model).plan.program, np.random.default_rng(0).standard_normal((1, 5, 6, 4), np.float32)
    assert isinstance(program.graph.nodes[0], ChannelSum)
    np.testing.assert_allclose(run_program(program, [x])[0], oracle(model, [x])[0], atol=1e-6)


@pytest.mark.parametrize(("cpu", "name"), [("cortex-m55", "helium loops"), ("cortex-m55+nomve.fp", "loops")])
def test_a_report_says_which_loops_are_vectors(cpu, name):
    plan = compiled(parse("(float[40] x) => (y) { y = Tanh(x) }"), cpu=cpu).plan
    assert [layer["kernel"] for layer in layer_facts(plan)] == [name]
