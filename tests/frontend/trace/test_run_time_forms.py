"""Ranks, lengths of sequences and valid branches that only a run knows."""

import numpy as np
import pytest
from frontend.evaluation import assert_matches, normal, status_of, trace
from support import Built, oracle, parse

from onnx2c import CompileError
from onnx2c.ir.evaluate import run_program

CONSTANTS = """<int64[1] flat = {-1}, int64[1] first = {0}, int64[1] one = {1}, int64[2] copied = {0, -1},
    int64 zero = {0}, int64 last = {-1}, int64 unit = {1}, float nought = {0}, bool yes = {1}>"""
HITS = "hot = Greater(x, nought)  at = NonZero(hot)  hits = Squeeze(at)"
MASKS = [[np.float32(mask)] for mask in ([1, 0, 2, 3], [0, 0, 5, 0])]
LENGTHS = [[normal(n, 3)] for n in (1, 2, 5)]


def model_of(inputs, nodes):
    return parse(f"({inputs}) => (y) {CONSTANTS} {{ {nodes} }}")


@pytest.mark.parametrize(
    "rest",
    [
        "y = Reshape(hits, flat)",
        "more = Add(hits, unit)  real = Cast<to = 1>(more)  wide = Unsqueeze(real, first)  y = Reshape(wide, flat)",
        "same = Mul(hits, one)  found = Gather(x, same)  y = Reshape(found, flat)",
        "found = Gather(x, hits)  y = Reshape(found, flat)",
        "y = Size(hits)",
        "y = Flatten<axis = 0>(hits)",
        "y = ReduceMax<keepdims = 0>(hits)",
    ],
)
def test_one_hit_survives_a_squeeze_that_is_undone(rest):
    model = model_of("float[4] x", f"{HITS} {rest}")
    assert_matches(model, *MASKS)
    assert not trace(model).warnings


@pytest.mark.parametrize("rest", ["y = Neg(hits)", "y = Shape(hits)", "y = Reshape(hits, copied)"])
def test_a_size_that_must_fail_has_a_warning(rest):
    model = model_of("float[4] x", f"{HITS} {rest}")
    assert_matches(model, MASKS[0])
    assert status_of(model, MASKS[1]) == "BAD_VALUE"
    (warning,) = trace(model).warnings
    assert "ONNX2C_BAD_VALUE" in warning and "Squeeze node 'hits'" in warning


@pytest.mark.parametrize("choice", ["n = Shape<end=1>(x) c = Equal(n, one)", "s = ReduceSum(x) c = Less(s, nought)"])
@pytest.mark.parametrize("then", ["Reshape(x, flat)", "ReduceMax<keepdims = 0>(x)"])
def test_branches_of_two_ranks_are_joined_by_a_reshape(choice, then):
    branches = f"then_branch = a () => (p) {{ p = {then} }}, else_branch = b () => (p) {{ p = Identity(x) }}"
    model = model_of("float[n,3] x", f"{choice}  q = If(c) <{branches}>  r = Abs(q)  y = Reshape(r, flat)")
    assert_matches(model, *LENGTHS, [-LENGTHS[1][0]], dim="n=1..5")


@pytest.mark.parametrize(
    "source",
    [
        "n = Shape<end=1>(x) c = Equal(n, one) q = If(c) <then_branch = a () => (p) { p = Squeeze(x, first) }, OTHER>",
        "s = ReduceSum(x)  c = Less(s, nought)  q = If(c) <then_branch = a () => (p) { p = Unsqueeze(x, one) }, OTHER>",
        "q = Squeeze(x)",
    ],
)
@pytest.mark.parametrize(
    "between",
    [
        "r = Add(q, row)",
        "r = Mul(x, q)",
        "e = Add(q, row)  r = Unsqueeze(e, one)",
        "e = Selu(q)  f = PRelu(e, row)  g = Sum(f, q, e)  r = Tan(g)",
        "k = Constant<value = float[1,1,1,1] {2}>()  e = Mul(q, k)  r = Sub(e, x)",
        "e = Greater(q, row)  f = Where(e, q, nought)  r = CastLike(f, x)",
    ],
)
def test_two_ranks_broadcast_on_their_way_to_a_reshape(source, between):
    source = source.replace("OTHER", "else_branch = b () => (p) { p = Identity(x) }")
    row = "row = Constant<value = float[3] {0.1, -0.2, 0.3}>()"
    model = model_of("float[n,3] x", f"{row}  {source}  {between}  y = Reshape(r, flat)")
    assert_matches(model, *LENGTHS, *([-x] for (x,) in LENGTHS), dim="n=1..5")
    assert not trace(model, dim="n=1..5").warnings


def test_an_operator_that_only_the_usual_rank_suits_has_a_warning():
    nodes = "s = Constant<value = float[3] {1, 2, 3}>()  q = Squeeze(x)  r = QuantizeLinear<axis = 1>(q, s)"
    model = model_of("float[n,3] x", f"{nodes}  y = Reshape(r, flat)")
    assert_matches(model, *LENGTHS[1:], dim="n=1..5")
    assert status_of(model, LENGTHS[0], dim="n=1..5") == "BAD_DIM"
    assert "ONNX2C_BAD_DIM" in trace(model, dim="n=1..5").warnings[0]


def test_a_branch_that_cannot_take_its_sizes_fails_only_when_entered():
    def choosing(rows):
        return parse(f"""(float[1,3] x, bool c, float[{rows},2] v, float[4,2] w) => (y) {{ y = If(c) <
            then_branch = a () => (p) {{ p = MatMul(x, w) }}, else_branch = b () => (p) {{ p = MatMul(x, v) }}> }}""")

    x, v, w = normal(1, 3), normal(3, 2), normal(4, 2)
    assert status_of(choosing(3), [x, True, v, w]) == "BAD_VALUE"
    np.testing.assert_allclose(run_program(trace(choosing(3)), [x, False, v, w])[0], x @ v, atol=1e-6)
    assert "then_branch" in trace(choosing(3)).warnings[0]
    with pytest.raises(CompileError, match="must be equal"):
        trace(choosing(5))


def looping(start, step, end="y = ConcatFromSequence<axis = 0, new_axis = 1>(after)"):
    return model_of(
        "float[n,3] x",
        f"""rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)  top = Gather(x, zero)  {start}
        after = Loop<body = g (int64 i, bool c, seq(float[3]) s) => (bool d, seq(float[3]) t) {{
            d = Identity(c)  row = SequenceAt(rows, i)  {step} }}>(n, yes, before)  {end}""",
    )


EMPTY, SEEDED = "before = SequenceEmpty()", "before = SequenceConstruct(top)"
LISTS = {
    "append": looping(EMPTY, "t = SequenceInsert(s, row)"),
    "append twice after a seed": looping(
        SEEDED,
        "u = SequenceInsert(s, row)  m = Neg(row)  t = SequenceInsert(u, m)",
        "y = ConcatFromSequence<axis = 0>(after)",
    ),
    "read the last": looping(SEEDED, "p = SequenceAt(s, last)  q = Add(p, row)  t = SequenceInsert(s, q)"),
    "prepend": looping(
        EMPTY, "t = SequenceInsert(s, row, zero)", "y = ConcatFromSequence<axis = 1, new_axis = 1>(after)"
    ),
    "slide": looping(SEEDED, "u = SequenceInsert(s, row)  t = SequenceErase(u, zero)"),
    "append some": looping(
        EMPTY,
        """e = ReduceSum<keepdims = 0>(row)  f = Less(e, nought)  t = If(f) <
        then_branch = a () => (p) { p = SequenceInsert(s, row) }, else_branch = b () => (p) { p = Identity(s) }>""",
        "whole = SequenceInsert(after, top)  y = ConcatFromSequence<axis = 0>(whole)",
    ),
    "map": looping(
        EMPTY,
        "t = SequenceInsert(s, row)",
        """m = SequenceMap<body = h (float[3] a, float[3] b) => (float[3] c) { c = Mul(a, b) }>(after, top)
        y = ConcatFromSequence<axis = 0>(m)""",
    ),
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_of_variable_length(name):
    assert_matches(LISTS[name], *LENGTHS, dim="n=1..5")


def test_a_list_that_grows_in_c(tmp_path):
    model = LISTS["append some"]
    built = Built(model, tmp_path, dim="n=1..5")
    for inputs in LENGTHS:
        np.testing.assert_array_equal(built.outputs(*inputs)[0], oracle(model, inputs)[0])


def test_one_row_of_a_loop_of_variable_length_has_a_fixed_shape():
    model = model_of(
        "float[n,3] x",
        """rows = Shape<end = 1>(x)  y = Loop<body = g (int64[1] i, bool c) => (bool d, float[1,3] row) {
            d = Identity(c)  from = Reshape(i, one)  to = Add(from, one)  row = Slice(x, from, to) }>(rows, yes)""",
    )
    assert_matches(model, *LENGTHS, dim="n=0..1000")
    assert trace(model, dim="n=0..1000").graph.results[0].shape[1:] == (1, 3)
