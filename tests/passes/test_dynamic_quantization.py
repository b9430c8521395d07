"""Dynamic quantisation: the range of a tensor, and products whose zero point only the run knows."""

import numpy as np
import pytest
from support import Built, parse

from onnx2c.ir.nodes import Map


@pytest.mark.parametrize("rows", ["n", 7])
def test_the_extremes_of_a_whole_tensor_are_found_in_lanes(rows, tmp_path):
    model = parse(
        f"""(float[{rows}, 5] x) => (float low, float high) {{
        moved = Transpose(x)
        low = ReduceMin<keepdims = 0>(moved)
        high = ReduceMax<keepdims = 0>(moved)
    }}"""
    )
    built = Built(model, tmp_path, cpu="cortex-m55", default_max=7)
    shapes = [node.result.shape for node in built.compilation.plan.program.graph.nodes if isinstance(node, Map)]
    assert shapes.count((4,)) == 2
    inputs = [np.roll(np.arange(35, dtype=np.float32), shift).reshape(7, 5) for shift in range(-4, 4)]
    inputs += [np.where(inputs[0] == 9, np.float32("nan"), inputs[0]), *[inputs[0][:1]] * (rows == "n")]
    for x, outcome in zip(inputs, built.run(*([x] for x in inputs)), strict=True):
        np.testing.assert_array_equal(outcome.outputs, [x.min(), x.max()])


def test_a_clamp_after_plain_sums_is_kept(tmp_path):
    model = parse(
        """(int8[3, 2] x) => (int32[3, 2] y) <int8[2, 2] w = {90, -7, 3, 50}, int32 low = {-100}, int32 high = {999}> {
        sums = MatMulInteger(x, w)
        y = Clip(sums, low, high)
    }"""
    )
    x = np.int8([[127, -128], [1, 2], [-50, 60]])
    np.testing.assert_array_equal(Built(model, tmp_path).outputs(x)[0], [[999, -100], [96, 93], [-100, 999]])
