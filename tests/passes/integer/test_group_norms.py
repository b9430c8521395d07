"""Instance and group norms between 8-bit levels need no float, and stay within a step."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import Built, compiled, oracle, parse

from onnx2c.ir.evaluate import run_program

BODIES = {
    "instance": "n = InstanceNormalization(a, gains, biases)  r = Relu(n)",
    "group": "r = GroupNormalization<num_groups = 2>(a, gains, biases)",
    "reshaped": """g = Reshape(a, groups)  n = InstanceNormalization(g, ones, ones)  shape = Shape(a)
        back = Reshape(n, shape)  r = Mul(back, columns)""",
}


def normalizing(body, dtype="int8", size="5, 7", scale=0.05):
    model = parse(f"""({dtype}[2, 6, {size}] x) => (y) {{
        a = DequantizeLinear(x, xs, z)  {BODIES[body]}  y = QuantizeLinear(r, ys, z) }}""")
    gains = np.float32([1, -2, 0, 0.01, 0.7, 3])
    constants = {"xs": np.float32(scale), "ys": np.float32(0.03), "z": np.asarray(9, dtype), "gains": gains}
    constants |= {"biases": gains[::-1] / 3, "columns": gains.reshape(6, 1, 1), "ones": np.ones(3, "f")}
    constants["groups"] = np.int64([0, 3, -1])
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items() if n in used)
    return model


def awkward_levels(dtype, *size):
    """The first sample is noise. The second is flat, but for one outlier and one channel at both ends."""
    info = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(info.min, info.max, (2, 6, *size), dtype, endpoint=True)
    x[1] = 20
    x[1, 0, 0, 0], x[1, 5, ::2], x[1, 5, 1::2] = 21, info.min, info.max
    return x


def check(model, x, **options):
    compilation = compiled(model, **options)
    (got,), (want,) = run_program(compilation.plan.program, [x]), oracle(model, [x])
    np.testing.assert_allclose(got.astype(int), want, rtol=0, atol=1)
    assert np.mean(got != want) < 0.2
    return compilation.manifest


@pytest.mark.parametrize("weights_file", [False, True])
@pytest.mark.parametrize("body, dtype", [*((body, "int8") for body in BODIES), ("instance", "uint8")])
def test_a_norm_needs_no_float(body, dtype, weights_file):
    assert not check(normalizing(body, dtype), awkward_levels(dtype, 5, 7), weights_file=weights_file)["uses_float"]


@pytest.mark.parametrize("rows", [1, 30])
def test_its_size_may_vary(rows):
    model = normalizing("instance", size="rows, 7")
    assert not check(model, awkward_levels("int8", rows, 7), dim="rows=1..30")["uses_float"]


@pytest.mark.parametrize("scale, uses_float", [(1e-4, False), (1e-6, True)])
def test_it_stays_in_float_where_epsilon_would_not_fit(scale, uses_float):
    assert check(normalizing("instance", scale=scale), awkward_levels("int8", 5, 7))["uses_float"] == uses_float


def test_it_stays_in_float_where_the_squares_would_not_fit():
    def of_size(pixels):
        return compiled(
            parse(f"""(int8[1, 1, {pixels}] x) => (y) <float s = {{0.05}}, int8 z = {{0}}, float[1] one = {{1}}> {{
            a = DequantizeLinear(x, s, z)  r = InstanceNormalization(a, one, one)  y = QuantizeLinear(r, s, z) }}""")
        )

    largest = of_size(2**17 - 1)
    (y,) = run_program(largest.plan.program, [np.full((1, 1, 2**17 - 1), -128, np.int8)])
    assert np.all(y == 20) and not largest.manifest["uses_float"]
    assert of_size(2**17).manifest["uses_float"]


@pytest.mark.parametrize("cpu", ["generic", "cortex-m0", "cortex-m55"])
def test_the_c_gives_the_bits_of_the_evaluator(cpu, tmp_path):
    built, x = Built(normalizing("group"), tmp_path, cpu=cpu), awkward_levels("int8", 5, 7)
    np.testing.assert_array_equal(built.outputs(x)[0], run_program(built.compilation.plan.program, [x])[0])
