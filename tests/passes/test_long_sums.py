"""The error of a sum does not grow in proportion to its length. Equal terms are the worst case."""

import numpy as np
import pytest
from frontend.single_nodes import Fed, one_node
from support import Built, oracle, parse

from onnx2c.ir.evaluate import run_program


def flat(*shape, value=0.7):
    return np.full(shape, value, np.float32)


def in_c(folder, operator, x, *constants, variable=(), **attributes):
    bounds = {f"n{x.shape[axis]}": (0, x.shape[axis] + 100) for axis in variable}
    built = Built(one_node(operator, [Fed(x, variable), *constants], **attributes), folder, dim=bounds)
    return built.outputs(x)[0], run_program(built.compilation.plan.program, [x])[0]


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "expected"),
    [
        ("ReduceMean", [flat(100_003, 2)], {"variable": [0]}, 0.7),
        ("GlobalAveragePool", [flat(1, 2, 100_003)], {"variable": [2]}, 0.7),
        ("AveragePool", [flat(1, 1, 20_003)], {"kernel_shape": [20_000], "pads": [1, 1]}, 0.7),
        ("MatMul", [flat(1, 40_000), flat(40_000, 2, value=1)], {}, 28_000),
        ("MatMul", [flat(1, 20_011), flat(20_011, 2, value=1)], {}, 0.7 * 20_011),
    ],
)
def test_equal_terms(operator, inputs, attributes, expected, tmp_path):
    for result in in_c(tmp_path, operator, *inputs, **attributes):
        np.testing.assert_allclose(result, expected, rtol=3e-5)


def test_a_flat_image_is_normalised_to_zero(tmp_path):
    for result in in_c(tmp_path, "LayerNormalization", flat(1, 240, 320, value=200.3), flat(1), axis=1):
        assert not result.any()


def test_a_long_window_keeps_its_padding_bias_and_groups(tmp_path):
    rng = np.random.default_rng(0)
    for groups, x, w in (1, (1, 4096, 3), (3, 4096, 3)), (2, (1, 2, 9001), (4, 1, 9000)):
        x, w, bias = (rng.normal(size=shape).astype(np.float32) for shape in (x, w, w[0]))
        model = one_node("Conv", [Fed(x), w, bias], pads=[1, 2], group=groups)
        np.testing.assert_allclose(Built(model, tmp_path).outputs(x)[0], oracle(model, [x])[0], atol=2e-3)


def test_softmax_keeps_many_small_terms(tmp_path):
    x = flat(1, 100_000, value=-17)
    x[0, 0] = 0
    assert in_c(tmp_path, "Softmax", x)[0][0, 0] == pytest.approx(1 / (1 + 99_999 * np.exp(-17)), rel=2e-5)


@pytest.mark.parametrize("classes", [2047, 40_000])
def test_int8_softmax_is_within_a_step_over_many_classes(classes, tmp_path):
    model = parse(f"""(int8[1,{classes}] x) => (y)
        <float a = {{0.1}}, float b = {{0.00390625}}, int8 zero = {{-128}}> {{
        real = DequantizeLinear(x, a, zero)  shares = Softmax(real)  y = QuantizeLinear(shares, b, zero) }}""")
    built = Built(model, tmp_path)
    inputs = [np.int8([[127, *[127 - gap] * (classes - 1)]]) for gap in range(70, 170, 3)]
    for x, outcome in zip(inputs, built.run(*([x] for x in inputs)), strict=True):
        np.testing.assert_allclose(outcome.outputs[0].astype(int), oracle(model, [x])[0], atol=1)
    assert not built.manifest["uses_float"]
