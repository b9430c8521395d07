"""Loops that are cut at seams, and sums that run together."""

import re

import numpy as np
import pytest
from support import Built, oracle, parse

SEAMS = {
    "concat": "(float[2, n, 3] a, float[2, n, 1] b) => (float[2, n, 7] y) { y = Concat <axis = 2> (a, b, a) }",
    "variable concat": "(float[2, n, 3] a, float[2, 2, 3] b) => (float[2, ?, 3] y) { y = Concat <axis = 1> (a, b, a) }",
    "pad": "(float[2, n, 3] a) => (float[2, ?, 6] y) <int64[6] by = {0, 2, 1, 0, 1, 2}> { y = Pad (a, by) }",
}


def check_each_length(text, folder, lengths):
    """Returns the C of the model's functions."""
    model, rng = parse(text), np.random.default_rng(0)
    built = Built(model, folder, dim={"n": (min(lengths), max(lengths))})
    for length in lengths:
        shapes = [[dim.dim_value or length for dim in port.type.tensor_type.shape.dim] for port in model.graph.input]
        inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
        np.testing.assert_allclose(built.outputs(*inputs)[0], oracle(model, inputs)[0], atol=1e-5)
    source = "".join(path.read_text() for path in folder.glob(built.manifest["sources"][0]))
    return "".join(re.findall(r"^static ONNX2C_NOINLINE .*?^}", source, re.DOTALL | re.MULTILINE))


@pytest.mark.parametrize("name", SEAMS)
def test_no_element_is_tested_for_its_side_of_a_seam(name, tmp_path):
    code = check_each_length(SEAMS[name], tmp_path, [1, 2, 5] if name == "pad" else [0, 1, 5])
    assert "for (" in code
    assert not re.search(r"if \(|\?", code)


def test_a_concat_of_many_inputs_is_cut_only_so_far(tmp_path):
    inputs = ", ".join(["a", "b"] * 40)
    text = f"(float[n, 2] a, float[n, 3] b) => (float[n, 200] y) {{ y = Concat <axis = 1> ({inputs}) }}"
    assert check_each_length(text, tmp_path, [1, 3]).count("for (") <= 81


@pytest.mark.parametrize("shapes", [("3, 5", "5, n"), ("3, n", "n, 10"), ("n, 1, 2", "n, 2, 4")])
def test_a_matrix_product_shares_its_left_operand_among_four_sums(shapes, tmp_path):
    result = ", ".join("?" for _ in shapes[0].split(","))
    text = f"(float[{shapes[0]}] a, float[{shapes[1]}] b) => (float[{result}] y) {{ p = MatMul (a, b) y = Relu (p) }}"
    code = check_each_length(text, tmp_path, [1, 3, 4, 9])
    assert re.search(r"(\s+float t\d+ = 0\.0f;){4}", code)
