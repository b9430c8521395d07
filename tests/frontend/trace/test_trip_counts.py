"""The trips of a while loop are bounded where its condition proves that, and nowhere else."""

import numpy as np
import pytest
from frontend.evaluation import assert_matches, normal, trace
from support import compiled, parse

from onnx2c.ir.nodes import Loop
from onnx2c.options import LARGEST_SIZE


def counting(start, step, condition, dtype="int32"):
    to = {"int32": 6, "int64": 7, "uint8": 2}[dtype]
    return parse(f"""(float[n] x, float[1,4] v, {dtype} given) => (count, y)
        <{dtype} start = {{{start}}}, {dtype} one = {{1}}, {dtype} three = {{3}}, {dtype} ten = {{10}},
         bool yes = {{1}}, int64 last = {{6}},
         float limit = {{50}}, float[4,4] w = {{1,0,0,0, 0,2,0,0, 0,0,1,0, 0,0,0,1}}> {{
        size = Size(x)  length = Cast<to = {to}>(size)
        count, y = Loop("", yes, start, v) <body = b (int64 trip, bool c, {dtype} i, float[1,4] u) => (more, j, next) {{
            {step}  next = MatMul(u, w)  {condition} }}> }}""")


def most_trips(model):
    (loop,) = (node for node in trace(model, dim="n=1..9").graph.nodes if isinstance(node, Loop))
    return loop.counter.bounds[1]


SMALL = "top = ReduceMax<keepdims = 0>(next)  small = Less(top, limit)"


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(
    ("start", "step", "condition", "trips"),
    [
        (0, "j = Add(i, one)", "more = Less(j, ten)", 10),
        (0, "j = Add(i, one)", "more = Less(i, ten)", 11),
        (1, "j = Add(three, i)", "more = LessOrEqual(j, ten)", 4),
        (20, "j = Sub(i, three)", "more = Greater(j, one)", 7),
        (50, "j = Add(i, one)", "more = Less(j, ten)", 1),
        (0, "j = Add(i, one)", "done = GreaterOrEqual(j, ten)  more = Not(done)", 10),
        (0, "j = Add(i, one)", "more = Less(j, length)", 9),
        (0, "j = Identity(i)", "more = Less(trip, last)", 7),
        (0, "j = Add(i, one)", f"{SMALL}  early = Less(j, ten)  more = And(small, early)", 10),
        (0, "j = Add(i, one)", f"{SMALL}  early = Less(j, three)  more = Or(small, early)", LARGEST_SIZE),
        (0, "j = Add(i, one)", "more = Less(j, given)", LARGEST_SIZE),
        (0, "j = Add(i, given)", "more = Less(j, ten)", LARGEST_SIZE),
        (1, "j = Mul(i, three)", "more = Less(j, ten)", LARGEST_SIZE),
    ],
)
def test_trips(start, step, condition, trips, dtype):
    model = counting(start, step, condition, dtype)
    assert most_trips(model) == trips
    runs = ([normal(n), np.ones((1, 4), np.float32), np.array(4, dtype)] for n in (1, 9))
    assert_matches(model, *runs, dim="n=1..9")


def test_a_counter_that_wraps_proves_nothing():
    assert most_trips(counting(250, "j = Add(i, ten)", "more = Less(j, start)", "uint8")) == LARGEST_SIZE


def test_estimates_count_every_trip():
    manifest = compiled(counting(0, "j = Add(i, one)", "more = Less(j, ten)"), dim="n=1..9").manifest
    assert manifest["macs"] == 10 * 16


def test_a_scan_output_needs_no_bound():
    model = parse("""(float x) => (rows) <int32 start = {0}, int32 one = {1}, int32 end = {100}, bool yes = {1}> {
        count, rows = Loop("", yes, start) <body = b (int64 trip, bool c, int32 i) => (more, j, row) {
            j = Add(i, one)  more = Less(j, end)  real = Cast<to = 1>(i)  row = Mul(real, x) }> }""")
    assert_matches(model, [np.float32(3)])
    assert_matches(model, [np.float32(3)], default_max=64)
