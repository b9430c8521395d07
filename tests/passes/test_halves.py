"""Results of layers stay in float32 where the model has float16, but only where rounding alone can tell."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import compiled, parse

from onnx2c.ir.evaluate import run_program


@pytest.mark.parametrize("comparison", ["Equal", "GreaterOrEqual"])
def test_a_maximum_that_went_through_a_cast_still_equals_its_element(comparison):
    model = parse(f"""(float16[16,8] x) => (y) <int64[1] axes = {{1}}> {{
        scores = MatMul(x, w)  wide = Cast<to = 1>(scores)  most = ReduceMax(wide, axes)  top = Cast<to = 10>(most)
        y = {comparison}(scores, top) }}""")
    x, w = (np.random.default_rng(rows).standard_normal((rows, 8)).astype(np.float16) for rows in (16, 8))
    model.graph.initializer.append(numpy_helper.from_array(w, "w"))
    scores = (x.astype(np.float32) @ w.astype(np.float32)).astype(np.float16)
    (is_top,) = run_program(compiled(model).plan.program, [x])
    np.testing.assert_array_equal(is_top, scores == scores.max(axis=1, keepdims=True))
