"""Which forms of attention and of normalisation become layers, and that they keep their results."""

from collections import Counter

import numpy as np
import pytest
from support import Built, compiled, oracle, parse

from onnx2c.frontend.trace.model import trace_model
from onnx2c.ir.evaluate import run_program
from onnx2c.ir.scalar import Reduce, walk
from onnx2c.options import Options
from onnx2c.passes import pipeline

TOKENS = 40
BETWEEN = {
    "nothing": "t = Identity(s)",
    "scale": "t = Div(s, root)",
    "mask": "u = Mul(s, root)  t = Add(u, mask)",
    "where": "hidden = Less(mask, root)  t = Where(hidden, least, s)",
}


def rounded(name, scale, zero_point, is_quantized):
    """Defines `name` from `name_`."""
    if not is_quantized:
        return f"{name} = Identity({name}_)"
    return f"""{name}_s = Constant<value = float {{{scale}}}>()  {name}_z = Constant<value = int8 {{{zero_point}}}>()
        {name}_q = QuantizeLinear({name}_, {name}_s, {name}_z)
        {name} = DequantizeLinear({name}_q, {name}_s, {name}_z)"""


def attention(between, is_quantized=False):
    """Two heads, whose queries, keys and values lie side by side."""
    return parse(f"""(float[2,{TOKENS},24] x_, float[{TOKENS},{TOKENS}] mask) => (y)
        <int64[4] heads = {{2, {TOKENS}, 2, 4}}, int64[3] joined = {{2, {TOKENS}, 8}},
        float root = {{0.7}}, float least = {{-1e9}}> {{
        {rounded("x", 0.0313, 5, is_quantized)}
        q0, k0, v0 = Split<axis = 2, num_outputs = 3>(x)
        q1 = Reshape(q0, heads)  k1 = Reshape(k0, heads)  v1 = Reshape(v0, heads)
        q = Transpose<perm = [0, 2, 1, 3]>(q1)  k = Transpose<perm = [0, 2, 3, 1]>(k1)
        v = Transpose<perm = [0, 2, 1, 3]>(v1)
        s_ = MatMul(q, k)  {rounded("s", 0.0617, -9, is_quantized)}
        {BETWEEN[between].replace("t =", "t_ =")}  {rounded("t", 0.0731, 3, is_quantized)}
        p_ = Softmax(t)  {rounded("p", 0.0039, -128, is_quantized)}
        m_ = MatMul(p, v)  {rounded("m", 0.02, 1, is_quantized)}
        n = Transpose<perm = [0, 2, 1, 3]>(m)  y = Reshape(n, joined) }}""")


def run(model, **options):
    rng = np.random.default_rng(0)
    shapes = [[dim.dim_value for dim in port.type.tensor_type.shape.dim] for port in model.graph.input]
    inputs, parsed = [rng.standard_normal(shape, np.float32) for shape in shapes], Options.parse(**options)
    program = pipeline.optimize(trace_model(model, parsed), parsed.step)
    kinds = Counter(type(node).__name__ for node in program.graph.walk())
    return kinds, run_program(program, inputs)[0], oracle(model, inputs)[0]


@pytest.mark.parametrize("between", BETWEEN)
def test_float_attention(between):
    kinds, found, expected = run(attention(between))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert kinds == ({"Map": 1, "Attention": 1} if between == "where" else {"Attention": 1})


@pytest.mark.parametrize("between", ["nothing", "scale", "mask"])
def test_int8_layers_change_no_bit_of_the_loops_that_pausing_keeps(between):
    (kinds, found, expected), (paused, same, _) = (run(attention(between, True), step=step) for step in (None, 100))
    assert (kinds["Attention"], kinds["MatMul"]) == ((0, 2) if between == "mask" else (1, 0))
    assert not paused["Attention"] and not paused["MatMul"]
    np.testing.assert_array_equal(found, same)
    np.testing.assert_allclose(found, expected, atol=0.021)


@pytest.mark.parametrize("cpu", ["generic", *(pytest.param(f"cortex-m{n}", marks=pytest.mark.slow) for n in (4, 55))])
def test_float_attention_over_a_varying_number_of_tokens(cpu, tmp_path):
    model = parse("""(float[1,n,16] x) => (y)
        <int64[4] heads = {1, -1, 2, 8}, int64[3] joined = {1, -1, 16}, float root = {2.8}> {
        h = Reshape(x, heads)  q = Transpose<perm = [0, 2, 1, 3]>(h)  k = Transpose<perm = [0, 2, 3, 1]>(h)
        s = MatMul(q, k)  t = Div(s, root)  p = Softmax(t)  m = MatMul(p, q)
        u = Transpose<perm = [0, 2, 1, 3]>(m)  y = Reshape(u, joined) }""")
    built = Built(model, tmp_path, dim={"n": (1, 100)}, cpu=cpu)
    one_band = 2 * 4 * 8 * 4  # Four queries and their results pass through the scratch.
    assert built.manifest["arena_bytes"] < 2 * 4 * 1600 + 5000 + one_band
    for tokens in 1, 3, 4, 13, 100:
        inputs = [np.random.default_rng(tokens).standard_normal((1, tokens, 16), np.float32)]
        np.testing.assert_allclose(built.outputs(*inputs)[0], oracle(model, inputs)[0], atol=1e-5)


@pytest.mark.parametrize(
    ("node", "layers"),
    [("Attention(q, k, v)", 1), ("Attention<is_causal = 1>(q, k, v)", 1), ("Attention(q, k, v, mask)", 0)],
)
def test_the_attention_operator(node, layers):
    """Two heads share each key. The mask hides every key from one query."""
    rows = ", ".join(map(str, [1, 0, 1, 1, 1] * 4 + [0] * 5))
    ports = "float[1,4,5,8] q, float[1,2,5,8] k, float[1,2,5,8] v"
    kinds, found, expected = run(parse(f"({ports}) => (y) <bool[5,5] mask = {{{rows}}}> {{ y = {node} }}", opset=23))
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert kinds["Attention"] == layers


def test_the_scores_of_one_head_never_exist_at_once():
    ports = 4 * TOKENS * (2 * 24 + TOKENS + 2 * 8)
    assert compiled(attention("mask"), cpu="cortex-m4").manifest["arena_bytes"] < ports + TOKENS * TOKENS


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("node", ["LayerNormalization(x, gain, bias)", "RMSNormalization(x, gain)"])
def test_normalisations(node, is_quantized):
    model = parse(
        f"""(float[9,5] x_) => (y) <float[5] gain = {{1, -2, 0.5, 0, 1.5}}, float[5] bias = {{0, 1, -1, 2, 0.1}}> {{
        {rounded("x", 0.03, -20, is_quantized)}  y_ = {node}  {rounded("y", 0.04, 7, is_quantized)} }}""",
        opset=23,
    )
    kinds, found, expected = run(model)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert kinds["Normalization"] == 1
    assert compiled(model, quantized_io=is_quantized).manifest["uses_float"] != is_quantized


def test_a_mean_over_tokens_does_not_recompute_their_variances():
    """The gain is an input, so the normalisation is no layer."""
    model = parse(f"""(float[1,9,5] x_, float[5] gain) => (y) <int64[1] tokens = {{1}}> {{
        {rounded("x", 0.03, -20, True)}  n_ = LayerNormalization(x, gain)  {rounded("n", 0.04, 7, True)}
        y_ = ReduceMean<keepdims = 0>(n, tokens)  {rounded("y", 0.02, 0, True)} }}""")
    maps = pipeline.optimize(trace_model(model, Options())).graph.nodes
    reductions = [
        part for node in maps if hasattr(node, "body") for part in walk(node.body) if isinstance(part, Reduce)
    ]
    assert reductions and not any(isinstance(inner, Reduce) for part in reductions for inner in walk(part.body))


@pytest.mark.parametrize("shown", ["Trilu<upper = 0>(all)", "Less(mask, one)"])
@pytest.mark.parametrize("heads", [1, 2])
def test_two_cores_each_take_their_part_of_a_mask(heads, shown, tmp_path):
    model = parse(f"""(float[{heads},40,8] q, float[{heads},40,40] mask) => (y) <int64[2] square = {{40, 40}},
        float least = {{-1e9}}, float one = {{1}}> {{ all = ConstantOfShape<value = bool[1] {{1}}>(square)
        k = Transpose<perm = [0, 2, 1]>(q)  s = MatMul(q, k)  shown = {shown}  t = Where(shown, s, least)
        p = Softmax(t)  y = MatMul(p, q) }}""")
    rng, built = np.random.default_rng(0), Built(model, tmp_path, cores=2)
    inputs = [rng.standard_normal((heads, 40, width), np.float32) for width in (8, 40)]
    np.testing.assert_allclose(built.outputs(*inputs)[0], oracle(model, inputs)[0], atol=1e-5)
    assert any(stage.shares for step in built.compilation.plan.steps for stage in getattr(step, "stages", ()))


def test_a_class_token_joins_quantised_tokens_before_their_positions_are_added():
    def numbers(count):
        return ", ".join(map(str, np.random.default_rng(count).integers(-100, 100, count)))

    model = parse(f"""(float[1,5,8] x_) => (y) <int8[1,1,8] token = {{{numbers(8)}}},
        int8[1,6,8] places = {{{numbers(48)}}}, float s = {{0.02}}, int8 z = {{0}}> {{ {rounded("x", 0.03, 2, True)}
        first = DequantizeLinear(token, s, z)  at = DequantizeLinear(places, s, z)
        j_ = Concat<axis = 1>(first, x)  {rounded("j", 0.035, 1, True)}
        y_ = Add(j, at)  {rounded("y", 0.05, 0, True)} }}""")
    _, found, expected = run(model)
    np.testing.assert_allclose(found, expected, atol=0.051)
