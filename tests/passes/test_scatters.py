"""Scatters into a slice that is then put back, as PyTorch exports `c[1][2:4] = x`."""

import numpy as np
import pytest
from support import Built, oracle, parse

from onnx2c.planner.plan import Copy

WIDTH = 100


def model_of(read, taken=1, before="whole = Identity(c)"):
    """It writes rows 0 and 1 of the slice, and then rows 2 and 3 with what it reads from the tensor as given."""
    return parse(f"""(float[2,{WIDTH}] x, float[2,4,{WIDTH}] c) => (y, next) <int64 taken = {{{taken}}},
        int64 second = {{1}}, int64[2,1] top = {{0, 1}}, int64[2,1] bottom = {{2, 3}}, int64[1,1] back = {{1}},
        int64[1] front = {{0}}, int64[2] read = {{{read}}}, int64[2,2] own = {{1, 2, 1, 3}},
        int64[2,2] other = {{0, 2, 0, 3}}> {{
        {before}  slice = Gather(c, taken)  a = ScatterND(slice, top, x)
        given = Gather(c, second)  old = Gather(given, read)  y = Add(old, x)  b = ScatterND(a, bottom, y)
        item = Unsqueeze(b, front)  next = ScatterND(whole, back, item) }}""")


CASES = {
    "reads what is not yet written": (model_of("2, 3"), True),
    "follows a scatter elsewhere": (model_of("2, 3", before="whole = ScatterND(c, other, x)"), True),
    "reads what was written over": (model_of("1, 2"), False),
    "puts back another slice": (model_of("2, 3", taken=0), False),
    "follows a scatter into the slice": (model_of("2, 3", before="whole = ScatterND(c, own, x)"), False),
}


@pytest.mark.parametrize("name", CASES)
def test_scatters_share_a_tensor_where_nothing_needs_its_old_values(name, tmp_path):
    model, is_shared = CASES[name]
    built, rng = Built(model, tmp_path), np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, np.float32) for shape in [(2, WIDTH), (2, 4, WIDTH)]]
    for found, expected in zip(built.outputs(*inputs), oracle(model, inputs), strict=True):
        np.testing.assert_array_equal(found, expected)
    if is_shared:
        plan = built.compilation.plan
        copies = [step for step in plan.steps if isinstance(step, Copy)]
        assert all(plan.blocks[copy.source.buffer].offset == plan.blocks[copy.target].offset for copy in copies)
        assert built.manifest["arena_bytes"] <= 4 * WIDTH * (8 + 2 + 2)
