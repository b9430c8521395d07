import numpy as np
import pytest
from frontend.evaluation import assert_matches, ints, normal, status_of, trace
from support import parse

from onnx2c.errors import CompileError
from onnx2c.frontend.trace.model import require_bounds
from onnx2c.ir.dims import bounds
from onnx2c.ir.nodes import Check, Measure
from onnx2c.passes.pipeline import optimize

ADD = parse("(float[?] a, float[n] b, float[m] c) => (float[?] y) { s = Add (a, b) y = Concat <axis = 0> (s, c) }")


def groups(model, **options):
    return {group.name: (set(group.members), bounds(group.dim)) for group in trace(model, **options).groups}


def test_equal_dimensions_share_the_written_name_and_every_bound():
    assert groups(ADD, dim="a_0=2..9 n=1..6 m=1..5") == {"n": ({"a_0", "n"}, (2, 6)), "m": ({"m"}, (1, 5))}
    assert str(trace(ADD, dim="a_0=1..6 m=1..5").graph.results[0].shape[0]) == "m + n"


def test_variable_inputs_are_not_broadcast_in_silence():
    assert status_of(ADD, [normal(1), normal(3), normal(2)], default_max=4) == "BAD_DIM"


def test_variable_size_broadcasts_against_a_fixed_one():
    model = parse("(float[n] a, float[3] b) => (float[3] y) { y = Add (a, b) }")
    assert_matches(model, [normal(1), normal(3)], [normal(3), normal(3)], dim="n=1..3")
    assert status_of(model, [normal(2), normal(3)], dim="n=1..3") == "BAD_DIM"


def test_missing_bounds_name_their_flags():
    with pytest.raises(CompileError, match=r"--dim n=1\.\.MAX --dim m=1\.\.MAX"):
        require_bounds(trace(ADD))


def test_unknown_name_lists_the_known():
    with pytest.raises(CompileError, match=r"'frames'.*It has: 'a_0', 'n', 'm'"):
        trace(ADD, dim="frames=3")


COUNTED = parse("""(float[8] x) => (float[k] y) <bool yes = {1}, int64 trips = {4}, int64 one = {1}, int64 zero = {0}> {
    count = Loop(trips, yes, zero) <body = b (int64 trip, bool c, int64 i) => (bool more, int64 j) {
        more = Identity(c)  j = Add(i, one) }>
    places = Range(zero, count, one)  y = Gather(x, places) }""")


@pytest.mark.parametrize("name", ["k", "places_0"])
def test_a_size_that_follows_a_counter_may_have_a_bound_that_it_does_not_need(name):
    assert trace(COUNTED, dim=f"{name}=1..6").graph.results[0].shape == (4,)
    with pytest.raises(CompileError, match="no such dimension"):
        trace(COUNTED, dim=f"{name}s=1..6")


def test_batch_is_pinned_unless_given():
    model = parse("(float[batch_size, 2] x) => (float[?, 2] y) { y = Neg (x) }")
    assert groups(model)["batch_size"][1] == (1, 1)
    assert groups(model, dim="batch_size=1..4")["batch_size"][1] == (1, 4)


@pytest.mark.parametrize(
    ("declared", "options", "bound"),
    [
        ("?", {"default_max": 9}, 9),
        ("5", {"default_max": 9}, 5),
        ("5", {"dim": "y_0=0..7"}, 7),
        ("k", {"dim": "k=3"}, 3),
    ],
)
def test_bound_of_a_size_from_data(declared, options, bound):
    model = parse(f"(int64 a, int64 b, int64 c) => (int64[{declared}] y) {{ y = Range (a, b, c) }}")
    assert_matches(model, ints(0, bound, 1), ints(0, 0, 1), **options)
    assert status_of(model, ints(0, bound + 1, 1), **options) == "OVER_BOUND"
    assert status_of(model, ints(-(2**63), 2**63 - 1, 1), **options) == "OVER_BOUND"


def test_operators_own_bound_wins_when_it_is_less():
    model = parse("(float[4] x) => (int64[1, k] y) { y = NonZero (x) }")
    assert groups(model, dim="k=0..100")["k"][1] == groups(model)["k"][1] == (0, 4)


def test_one_value_gives_one_size():
    model = parse("""(int64[1] n, float[1, 2] x) => (float[?, 2] y) {
        two = Constant <value_ints = [2]> ()
        shape = Concat <axis = 0> (n, two)
        zeros = ConstantOfShape (shape)
        wide = Expand (x, shape)
        y = Add (zeros, wide)
    }""")
    assert groups(model, dim="wide_0=0..5") == {"zeros_0": ({"zeros_0", "wide_0"}, (0, 5))}
    assert_matches(model, [ints(0), normal(1, 2)], [ints(5), normal(1, 2)], dim="zeros_0=0..5")


def test_shape_arithmetic_leaves_no_code():
    model = parse("""(float[n, 3, 4] x) => (float[?, ?] y) {
        shape = Shape (x)
        zero = Constant <value_ints = [0]> ()
        rest = Constant <value_ints = [-1]> ()
        n = Gather (shape, zero)
        wanted = Concat <axis = 0> (n, rest)
        y = Reshape (x, wanted)
    }""")
    program = optimize(trace(model, dim="n=1..4"))
    assert not program.graph.nodes
    assert program.graph.results[0].describe() == "float32[n, 12]"


def test_long_constant_range_is_not_a_table():
    model = parse("""(float[100000] x) => (float[100000] y) <float a = {0}, float b = {100000}, float c = {1}> {
        steps = Range (a, b, c)
        y = Add (x, steps)
    }""")
    (node,) = optimize(trace(model)).graph.nodes
    assert all(buffer.data is None for buffer in node.body.buffers)


def test_run_time_axes_with_a_declared_shape_are_a_checked_view():
    model = parse("(float[3, 4] x, int64[1] axes) => (float[3, 1, 4] y) { y = Unsqueeze (x, axes) }")
    nodes = trace(model).graph.nodes
    assert {type(node) for node in nodes} - {Measure} == {Check}
    assert_matches(model, [normal(3, 4), ints(-2)])
    assert status_of(model, [normal(3, 4), np.int64([0])]) == "BAD_VALUE"
