"""`--state` and `--step`."""

import numpy as np
import pytest
from networks import Network, residual_network
from support import Built, compiled, oracle, parse

from onnx2c import CompileError
from onnx2c.verify.executable import Request

ACCUMULATOR = """(float[3] x, float[3] total, int64 k) => (y, next) {
    next = Add(x, total)  y = Gather(next, k) }"""
CACHE = """(float[1,2] x, float[past,2] cache) => (y, present) <int64[1] axes = {0}> {
    present = Concat<axis = 0>(cache, x)  y = ReduceSum(present, axes) }"""


def test_state_is_carried_and_survives_a_failed_run(tmp_path):
    built, x = Built(parse(ACCUMULATOR), tmp_path, state="total=next"), np.float32([1, 2, 3])
    outcomes = built.run([x, 2], [x, 2], [x, 7], [x, 2])
    assert [o.outputs[0] if o.outputs else o.status for o in outcomes] == [3, 6, "BAD_INDEX", 9]
    assert [port["name"] for port in built.manifest["inputs"]] == ["x", "k"]
    assert built.manifest["ram_bytes"] == sum(built.manifest[f"{part}_bytes"] for part in ("arena", "state", "stack"))


def test_a_cache_grows_from_its_minimum_until_its_bound(tmp_path):
    built = Built(parse(CACHE), tmp_path, state="cache=present", dim="past=0..2")
    outcomes = built.run(*([np.float32([[k, 1]])] for k in range(1, 5)))
    assert [o.outputs[0].tolist() for o in outcomes[:3]] == [[[1, 1]], [[3, 2]], [[6, 3]]]
    assert outcomes[3].status == "OVER_BOUND"


def test_a_cache_that_no_output_reads_still_compiles(tmp_path):
    model = parse("""(float[4,2] x, float[8,2] cache) => (y, next) {
        dropped, kept = Split<axis = 0, num_outputs = 2>(cache)  next = Concat<axis = 0>(kept, x)  y = Neg(x) }""")
    x = np.arange(8, dtype=np.float32).reshape(4, 2)
    for outcome in Built(model, tmp_path, state="cache=next").run([x], [x], [x]):
        np.testing.assert_array_equal(outcome.outputs[0], -x)


def test_states_that_swap_are_read_before_they_are_written(tmp_path):
    model = parse("(float[1] x, float[1] a, float[1] b) => (c, d) { c = Add(b, x)  d = Identity(a) }")
    outcomes = Built(model, tmp_path, state="a=c b=d").run(*[[np.float32([1])]] * 4)
    assert [np.concatenate(o.outputs).tolist() for o in outcomes] == [[1, 0], [1, 1], [2, 1], [2, 2]]


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"state": "a=c"}, ["y", "d"]),
        ({"state": "a=c b=d"}, ["y"]),
        ({"state": "a=c b=d", "only_output": "d y"}, ["d", "y"]),
        ({"state": "a=c b=d x=y"}, ["c", "y", "d"]),
    ],
)
def test_a_paired_output_is_shown_only_if_it_is_named_or_no_other_is_left(options, shown):
    model = parse("(float[1] x, float[1] a, float[1] b) => (c, y, d) { c = Add(b, x)  y = Neg(c)  d = Abs(a) }")
    compilation = compiled(model, **options)
    assert [port["name"] for port in compilation.manifest["outputs"]] == shown
    assert [name for name in ("c", "y", "d") if f"model_output_{name}(" in compilation.files.header] == [
        name for name in ("c", "y", "d") if name in shown
    ]


def layers_with_state(tail):
    """Each of six layers has a state of 1 KiB. The input `k` is for a tail that may fail."""
    layers = "  ".join(
        f"m{k} = MatMul(h{k}, w)  s{k} = Add(m{k}, x{k})  n{k} = Tanh(s{k})  x{k + 1} = MatMul(n{k}, w)"
        for k in range(6)
    )
    ports = ", ".join(f"float[128,2] h{k}" for k in range(6))
    model = parse(f"""(float[128,2] x0, int64 k, {ports}) => (y, n0, n1, n2, n3, n4, n5)
        <float[2,2] w = {{0.5, -0.7, 0.9, 0.2}}> {{ {layers}  y = {tail} }}""")
    return model, {f"h{k}": f"n{k}" for k in range(6)}


def test_a_hidden_output_leaves_the_arena_once_the_state_has_it():
    model, state = layers_with_state("Neg(x6)")
    hidden = compiled(model, state=state).manifest["arena_bytes"]
    shown = compiled(model, state=state, only_output=["y", *state.values()]).manifest["arena_bytes"]
    assert hidden < 4 * 1024 and shown >= 7 * 1024


@pytest.mark.parametrize("tail", ["Neg(x6)", "Gather(x6, k)"])
def test_states_are_written_early_only_if_nothing_can_fail_afterwards(tail, tmp_path):
    model, state = layers_with_state(tail)
    runs = [[np.random.default_rng(k).normal(size=(128, 2)).astype(np.float32), k] for k in (1, 2, 999, 3)]
    held = [np.zeros((128, 2), np.float32)] * 6
    for inputs, outcome in zip(runs, Built(model, tmp_path, state=state).run(*runs), strict=True):
        if "Gather" in tail and inputs[1] == 999:
            assert outcome.status == "BAD_INDEX"
        else:
            y, *held = oracle(model, [*inputs, *held])
            np.testing.assert_allclose(outcome.outputs[0], y, atol=1e-5)


def test_a_paired_output_can_be_external_only_if_it_is_shown():
    with pytest.raises(CompileError, match=r"only --state reads.*--only-output"):
        compiled(parse(ACCUMULATOR), state="total=next", external="next")
    shown = compiled(parse(ACCUMULATOR), state="total=next", external="next", only_output="y next")
    assert shown.manifest["outputs"][1]["external"]


@pytest.mark.parametrize(
    ("state", "message"), [("nothing=next", "'x', 'total', 'k'"), ("total=y", "type and shape"), ("k=next", "int64")]
)
def test_a_wrong_pair_is_refused(state, message):
    with pytest.raises(CompileError, match=message):
        compiled(parse(ACCUMULATOR), state=state)


@pytest.mark.parametrize("cpu", ["generic", "cortex-m4"])
def test_steps_give_the_outputs_of_a_run_in_bounded_slices(cpu, tmp_path):
    net, model = residual_network()
    built, inputs = Built(model, tmp_path, cpu=cpu, step=50_000), net.data()
    whole, stepped = built.run(inputs, Request(inputs, is_stepped=True))
    np.testing.assert_array_equal(stepped.outputs[0], whole.outputs[0])
    assert 0.9 <= stepped.calls * 50_000 / built.manifest["macs"] <= 2


def test_a_step_pauses_inside_a_dense_layer(tmp_path):
    net = Network("float32")
    model, inputs = net.model(net.dense(net.input(1, 200), 100)), net.data()
    (outcome,) = Built(model, tmp_path, step=2000).run(Request(inputs, is_stepped=True))
    np.testing.assert_allclose(outcome.outputs[0], oracle(model, inputs)[0], atol=1e-5)
    assert outcome.calls >= 10


def test_a_step_pauses_inside_a_loop_and_starts_afresh_after_a_failure(tmp_path):
    model = parse("""(int64 trips, float[16,16] x, int64 k) => (y) {
        z = Loop<body = g (int64 i, bool c, float[16,16] a) => (bool d, float[16,16] b) {
            d = Identity(c)  m = MatMul(a, x)  b = Tanh(m) }>(trips, "", x)
        y = Gather(z, k) }""")
    x = np.random.default_rng(0).normal(0, 0.3, (16, 16)).astype(np.float32)
    failed, done = Built(model, tmp_path, step=1000).run(*(Request([5, x, k], is_stepped=True) for k in (16, 3)))
    assert (failed.status, done.status) == ("BAD_INDEX", "OK")
    np.testing.assert_allclose(done.outputs[0], oracle(model, [5, x, 3])[0], atol=1e-5)
    assert done.calls >= 20


def quantised_state(kind, zero, reading):
    return parse(f"""({kind}[1] x, {kind}[2] state, {kind} given) => (y, next)
        <float scale = {{0.5}}, {kind} zero = {{{zero}}}, {kind} other = {{1}}, int64[1] one = {{1}},
         int64[1] three = {{3}}, {kind}[3,1] w = {{1, 2, 3}}> {{
        joined = Concat<axis = 0>(state, x)  {reading}  next = Slice(joined, one, three) }}""")


DEQUANTISED = "y = DequantizeLinear(joined, scale, zero)"


@pytest.mark.parametrize(
    ("kind", "zero", "reading"),
    [
        ("int8", -128, DEQUANTISED),
        ("uint16", 32700, DEQUANTISED),
        ("uint8", 3, "y = MatMulInteger(joined, w, zero)"),
    ],
)
def test_reset_gives_a_moved_state_its_zero_point(kind, zero, reading, tmp_path):
    built = Built(quantised_state(kind, zero, reading), tmp_path, state="state=next")
    assert not built.outputs([zero], 0)[0].any()
    assert not built.compilation.warnings


def test_a_state_that_nothing_dequantises_takes_the_zero_point_of_its_output():
    model = parse("""(float[1] x, uint8[2] state) => (next) <float scale = {0.5}, uint8 zero = {77},
        int64[1] one = {1}, int64[1] two = {2}> {
        new = QuantizeLinear(x, scale, zero)  old = Slice(state, one, two)  next = Concat<axis = 0>(old, new) }""")
    assert compiled(model, state="state=next").plan.program.states[0].initial == 77


@pytest.mark.parametrize(
    ("reading", "why"),
    [
        ("y = DequantizeLinear(joined, scale, given)", "only at run time"),
        (
            "a = DequantizeLinear(joined, scale, zero)  b = "
            "DequantizeLinear(state, scale, other) y = Concat<axis = 0>(a, b)",
            "from -5 to 1",
        ),
    ],
)
def test_a_zero_point_that_cannot_be_known_is_reported(reading, why):
    (warning,) = compiled(quantised_state("int8", -5, reading), state="state=next").warnings
    assert "'state'" in warning and why in warning
