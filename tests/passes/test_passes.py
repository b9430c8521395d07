"""Each rewrite keeps the results, and removes the work that it is meant to."""

from collections import Counter

import numpy as np
import pytest
from networks import Network, Value, residual_network
from support import Built, compiled, oracle, parse

from onnx2c.frontend.trace.model import trace_model
from onnx2c.ir.evaluate import run_program
from onnx2c.ir.layers import Conv
from onnx2c.options import Options
from onnx2c.passes.pipeline import optimize


def optimized(model, inputs, atol=1e-5, **options):
    program = optimize(trace_model(model, Options.parse(**options)))
    for got, want in zip(run_program(program, inputs), oracle(model, inputs), strict=True):
        np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=atol)
    return program


def kinds(program):
    return Counter(type(node).__name__ for node in program.graph.walk())


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_quantised_network_has_only_integer_layers_left(dtype):
    net, model = residual_network(dtype)
    flips = 2 * (dtype == "uint8")  # of the input and of the output
    assert kinds(optimized(model, net.data(), atol=2)) == {"Conv": 9, "Add": 2, "ChannelSum": 1, "Map": 1 + flips}
    assert not compiled(model).manifest["uses_float"]


def test_transposes_cancel_through_a_residual():
    net, model = residual_network("float32")
    assert kinds(optimized(model, net.data())) == {"Conv": 9, "ChannelSum": 1, "Map": 3}


@pytest.mark.parametrize("operator", ["Sigmoid", "Tanh", "HardSwish", "LeakyRelu", "Softmax", "Mul", "Sub", "Concat"])
def test_operators_between_quantisations_need_no_float(operator):
    net = Network()
    inputs = [net.input(1, 5, 4, 6) for _ in range(1 + (operator in ("Mul", "Sub", "Concat")))]
    model = net.model(net.apply(operator, *inputs, **({"axis": 1} if operator in ("Softmax", "Concat") else {})))
    optimized(model, net.data(), atol=1)
    assert not compiled(model).manifest["uses_float"]


def test_a_normalisation_and_a_clip_fold_into_the_convolution():
    model = parse("""(float[1,1,5,5] x) => (y)
        <float[2,1,1,1] w = {2, -3}, float[2] g = {0.5, 2}, float[2] b = {1, -1}, float low = {0}, float high = {6}> {
        c = Conv(x, w)  n = BatchNormalization(c, g, b, b, g)  y = Clip(n, low, high) }""")
    program = optimized(model, [np.linspace(-4, 4, 25, dtype=np.float32).reshape(1, 1, 5, 5)])
    (layer,) = (node for node in program.graph.nodes if isinstance(node, Conv))
    assert (layer.low, layer.high) == (0, 6)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_constant_channels_are_dropped_with_their_filters(dtype):
    net = Network(dtype)
    x = net.conv(net.input(1, 6, 6, 4), 16, 1, zeroed=range(8))
    model = net.model(net.conv(net.depthwise(x, pads=[0, 0, 0, 0]), 5, 1))
    program = optimized(model, net.data(), atol=1 if net.is_quantized else 1e-5)
    assert [node.out_channels for node in program.graph.nodes] == [8, 8, 5]


def test_a_constant_channel_stays_where_padding_would_show_it():
    net = Network("float32")
    model = net.model(net.conv(net.conv(net.input(1, 6, 6, 4), 16, 1, zeroed=range(8), relu=False), 5))
    assert [node.out_channels for node in optimized(model, net.data()).graph.nodes] == [16, 5]


@pytest.mark.parametrize(
    "causal",
    [
        "p = Pad(x, pads)  c = Conv(p, w)",
        "p = Conv<pads = [2, 2]>(x, w)  c = Slice(p, start, end, axis)",
    ],
)
def test_a_causal_convolution_is_one_layer(causal):
    model = parse(f"""(float[1,1,n] x) => (y) <float[1,1,3] w = {{1, -2, 3}}, int64[6] pads = {{0, 0, 2, 0, 0, 0}},
        int64[1] start = {{0}}, int64[1] end = {{-2}}, int64[1] axis = {{2}}> {{ {causal}  y = Relu(c) }}""")
    assert kinds(optimized(model, [np.arange(-3, 6, dtype=np.float32).reshape(1, 1, 9)], dim="n=4..20")) == {"Conv": 1}


def test_elementwise_operators_fuse_but_a_reduction_is_not_repeated():
    model = parse("""(float[8,8] x) => (y) <int64[1] axes = {0}> {
        s = ReduceSum(x, axes)  e = Exp(x)  t = Tanh(e)  y = Mul(t, s) }""")
    assert kinds(optimized(model, [np.linspace(-1, 1, 64, dtype=np.float32).reshape(8, 8)])) == {"Map": 2}


def test_folding_does_not_blow_up_into_a_table():
    model = parse("""(int32[5000] x) => (y) <int32 start = {0}, int32 end = {5000}, int32 step = {1}> {
        r = Range(start, end, step)  y = Add(x, r) }""")
    compilation = compiled(model)
    assert (compilation.manifest["weight_bytes"], len(compilation.plan.steps)) == (0, 1)


def test_inner_indices_take_32_bits():
    model = parse("(float[50,4] x) => (a, b) { k = ArgMax<axis = 1>(x)  a = Cast<to = 1>(k)  b = Gather(x, k) }")
    program = optimized(model, [np.random.default_rng(0).random((50, 4), np.float32)])
    assert all(view.dtype != np.int64 for node in program.graph.nodes for view in node.results)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_channels_first_flatten_folds_into_the_dense_layer(dtype):
    net = Network(dtype)
    x = net.conv(net.input(2, 3, 5, 4), 6)
    model = net.model(net.dense(Value(net.node("Flatten", x.name), 6 * 3 * 5, 2), 7))
    assert kinds(optimized(model, net.data(), atol=1 if net.is_quantized else 1e-5)) == {"Conv": 2}


@pytest.mark.parametrize("operator", ["PRelu", "Add", "Sub", "Mul", "Div"])
@pytest.mark.parametrize("relu", [False, True])
def test_a_constant_for_each_channel_needs_no_float(operator, relu, tmp_path):
    net = Network()
    values = np.float32([0.3, -1.7, 2.5, 0.01, -0.4, 1]).reshape(6, 1, 1)
    model = net.model(net.apply(operator, net.input(1, 9, 8, 6), Value(net.constant(values), 6), relu=relu))
    built, inputs = Built(model, tmp_path), net.data()
    np.testing.assert_allclose(built.outputs(*inputs)[0].astype(int), oracle(model, inputs)[0], rtol=0, atol=1)
    assert not built.manifest["uses_float"]
