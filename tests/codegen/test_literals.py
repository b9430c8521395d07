"""Arrays as C text."""

import numpy as np

from onnx2c.codegen.statements.literals import initializer


def test_a_large_array_of_floats_is_short_and_exact():
    values = np.random.default_rng(0).normal(0, 0.02, 70_000).astype(np.float32)
    values[:6] = 0, -0.0, 10.5, -100, 1e-30, 2e20
    text = initializer(values)
    assert np.float32([item.rstrip("f") for item in text.split(",")]).tobytes() == values.tobytes()
    assert len(text) < 13 * values.size
