"""Functions of one 8-bit value become one look-up, and weighted sums become fixed point."""

import numpy as np
import pytest
from networks import Network, Value
from support import compiled, oracle, parse

from onnx2c.ir.evaluate import run_program
from onnx2c.ir.scalar import Apply, loads, walk


def checked(model, inputs, steps=0, **options):
    compilation = compiled(model, **options)
    for got, want in zip(run_program(compilation.plan.program, inputs), oracle(model, inputs), strict=True):
        np.testing.assert_allclose(got.astype(float), want, rtol=1e-6, atol=steps)
    return compilation


def only_table(compilation):
    """The one table of a model that does no arithmetic besides."""
    (node,) = compilation.plan.program.graph.nodes
    assert {part.operation for part in walk(node.body) if isinstance(part, Apply)} <= {"cast", "bitcast", "flip"}
    (table,) = (load.buffer.data for load in loads(node.body) if load.buffer.data is not None)
    return table


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("gate", [["Sigmoid"], ["HardSigmoid"], ["Softplus", "Tanh"]])
def test_a_value_times_a_function_of_itself_is_one_table(gate, dtype):
    net = Network(dtype)
    y = x = net.input(1, 8, 8, 4)
    for operator in gate:
        y = net.apply(operator, y)
    assert only_table(checked(net.model(net.apply("Mul", x, y)), net.data(), steps=1)).size == 256


@pytest.mark.parametrize(("ending", "dtype"), [("QuantizeLinear(n, scale, zero)", "int8"), ("Identity(n)", "float32")])
def test_the_bytes_of_a_camera_are_normalised_by_a_table_for_each_channel(ending, dtype):
    model = parse(f"""(uint8[1,32,32,3] x) => (y) <float full = {{255}}, float[3] mean = {{0.485, 0.456, 0.406}},
        float[3] spread = {{0.229, 0.224, 0.225}}, float scale = {{0.0187}}, int8 zero = {{-14}}> {{
        f = Cast<to = 1>(x)  u = Div(f, full)  c = Sub(u, mean)  n = Div(c, spread)  y = {ending} }}""")
    table = only_table(checked(model, [np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)]))
    assert (table.size, table.dtype) == (3 * 256, dtype)


def test_a_few_floats_are_not_worth_a_table():
    model = parse("(int8[10] x) => (y) <float scale = {0.1}> { f = DequantizeLinear(x, scale)  y = Sigmoid(f) }")
    (node,) = checked(model, [np.arange(10, dtype=np.int8)]).plan.program.graph.nodes
    assert node.body.operation == "sigmoid"


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "linear"},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic"},
    ],
)
@pytest.mark.parametrize("scales", [(2, 2), (1.5, 1), (0.5, 3)])
def test_a_resize_needs_no_float(attributes, scales):
    net = Network()
    operands = net.input(1, 6, 5, 3), Value("", 0), Value(net.constant(np.float32([1, 1, *scales])), 0)
    model = net.model(net.apply("Resize", *operands, **attributes))
    assert not checked(model, net.data(), steps=1).manifest["uses_float"]


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("transform", ["half_pixel", "pytorch_half_pixel", "asymmetric"])
def test_a_resize_by_a_whole_factor_needs_no_float_at_any_size(mode, transform):
    net = Network()
    operands = net.input(1, "h", "w", 3), Value("", 0), Value(net.constant(np.float32([1, 1, 2, 3])), 0)
    model = net.model(net.apply("Resize", *operands, mode=mode, coordinate_transformation_mode=transform))
    for h, w in (1, 2), (6, 5):
        assert not checked(model, net.data(h=h, w=w), steps=1, dim="h=1..9 w=1..9").manifest["uses_float"]
