"""A loop that sets one row of a carried tensor in each trip stacks those rows. Any other still carries it."""

import numpy as np
import pytest
from support import compiled, oracle, parse

from onnx2c.ir.evaluate import run_program
from onnx2c.ir.nodes import Loop

BY_CONCAT = """before = Slice(items, zeros, at)  past = Add(at, ones)  after = Slice(items, past, far)
    changed = Concat<axis = 0>(before, row, after)"""
BY_SCATTER = "place = Unsqueeze(at, zeros)  changed = ScatterND(items, place, row)"
FORWARD, BACKWARD = "at = Identity(i)", "last = Sub(length, ones)  at = Sub(last, i)"


def filling(write, place, *, trips="length", extra="Identity(step)"):
    return parse(f"""(float[n,4] x, float[1,4] first) => (count, y, state)
        <int64[1] zeros = {{0}}, int64[1] ones = {{1}}, int64[1] two = {{2}}, int64[1] far = {{1000}},
         bool yes = {{1}}> {{
        length = Shape<end = 1>(x)
        count, y, state = Loop("", yes, zeros, x, first) <body = b
            (int64 trip, bool c, int64[1] i, float[?,4] items, float[1,4] h) => (more, j, changed, row) {{
            {place}  given = Gather(x, i)  step = Add(given, h)  mixed = {extra}  row = Tanh(mixed)  {write}
            j = Add(i, ones)  more = Less(j, {trips}) }}> }}""")


def carried(model, dim):
    program, rng = compiled(model, dim=f"n={dim}").plan.program, np.random.default_rng(0)
    for length in {int(dim[0]), int(dim[-1])}:
        inputs = [rng.standard_normal((rows, 4), np.float32) for rows in (length, 1)]
        for got, want in zip(run_program(program, inputs), oracle(model, inputs), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-6)
    (loop,) = (node for node in program.graph.nodes if isinstance(node, Loop))
    return len(loop.carried)


@pytest.mark.parametrize("dim", ["6", "2..7"])
@pytest.mark.parametrize("place", [FORWARD, BACKWARD], ids=["forward", "backward"])
@pytest.mark.parametrize("write", [BY_CONCAT, BY_SCATTER], ids=["concat", "scatter"])
def test_only_the_state_is_carried(write, place, dim):
    assert carried(filling(write, place), dim) == 1


@pytest.mark.parametrize("write", [BY_CONCAT, BY_SCATTER], ids=["concat", "scatter"])
@pytest.mark.parametrize(
    "change",
    [
        {"place": FORWARD, "trips": "two"},
        {"place": "at = Div(i, two)"},
        {"place": FORWARD, "extra": "Gather(items, ones)"},
    ],
    ids=["some rows stay", "rows are set twice", "the list is read"],
)
def test_any_other_list_is_still_carried(write, change):
    assert carried(filling(write, **change), "6") == 2
