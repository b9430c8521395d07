"""Attention with masks, one query or varying lengths becomes one layer, whose C agrees with ONNX Runtime."""

import numpy as np
import pytest
from passes.test_attention import rounded
from support import Built, compiled, oracle, parse

from onnx2c.ir.layers import Attention

MOST = 13
TRIANGLE = ", ".join(map(str, np.tri(MOST, dtype=int).ravel()))
CONSTANTS = f"""<float least = {{-1e9}}, float low = {{-20}}, float never = {{-inf}}, float nothing = {{0}},
    float root = {{0.6}}, float[{MOST},{MOST}] triangle = {{{TRIANGLE}}}, int64[2] origin = {{0, 0}},
    int64[5] pairs = {{1, 2, 2, 1, 1}}, int64[4] heads = {{1, 4, -1, 6}}, int64[1] group = {{2}}>"""
SIZES = "shape = Shape<start = 2>(s)"
ONES = f"{SIZES}  ones = ConstantOfShape<value = float[1] {{1}}>(shape)  lower = Trilu<upper = 0>(ones)"
SLICED = f"{SIZES}  lower = Slice(triangle, origin, shape)"
# What gives `t_` from the scores `s`, and what the layer should know the hidden keys by.
MASKS = {
    "none": ("t_ = Mul(s, root)", None),
    "a triangle made in the run": (f"{ONES}  h = Equal(lower, nothing)  t_ = Where(h, low, s)", "diagonal"),
    "a stored triangle": (
        f"{SLICED}  h = Equal(lower, nothing)  u = Mul(s, root)  t_ = Where(h, least, u)",
        "diagonal",
    ),
    "an added triangle": (
        f"{SLICED}  h = Equal(lower, nothing)  b = Where(h, least, nothing)  t_ = Add(s, b)",
        "diagonal",
    ),
    "padding": ("t_ = Where(keep, s, never)", "flags"),
    "added padding": ("b = Where(keep, nothing, least)  t_ = Add(s, b)", None),
}


def model_of(mask, queries="n", is_quantized=False):
    """Four heads, in pairs that share their keys and values. As PyTorch does, it zeroes a row with no key."""

    def shared(name):
        return f"""{name}1 = Unsqueeze({name}, group)  {name}2 = Expand({name}1, pairs)
            {name}3 = Reshape({name}2, heads)"""

    weights = "p_ = Softmax(t)" if is_quantized else "w = Softmax(t)  bad = IsNaN(w)  p_ = Where(bad, nothing, w)"
    return parse(f"""(float[1,4,{queries},6] q_, float[1,2,n,6] k_, float[1,2,n,6] v_, bool[n] keep) => (y)
        {CONSTANTS} {{
        {" ".join(rounded(name, 0.03, 3, is_quantized) for name in "qkv")}  {shared("k")}  {shared("v")}
        kt = Transpose<perm = [0, 1, 3, 2]>(k3)  s_ = MatMul(q, kt)  {rounded("s", 0.0917, -9, is_quantized)}
        {MASKS[mask][0]}  {rounded("t", 0.1731, 40, is_quantized)}
        {weights}  {rounded("p", 0.0039, -128, is_quantized)}
        y_ = MatMul(p, v3)  {rounded("y", 0.03, 1, is_quantized)} }}""")


def only_attention(compilation):
    (layer,) = (node for node in compilation.plan.program.graph.nodes if isinstance(node, Attention))
    return layer


def check(model, built, queries=None, tolerance=1e-5):
    """Some runs hide the last keys, and some hide them all."""
    rng, requests = np.random.default_rng(0), []
    for keys, kept in (1, 1), (2, 2), (7, 3), (8, 0), (MOST, 9), (MOST, MOST):
        q, k, v = (
            rng.standard_normal((1, *shape, 6), np.float32) for shape in [(4, queries or keys), *[(2, keys)] * 2]
        )
        requests.append([q, k, v, (np.arange(keys) < kept) & (np.arange(keys) != 1)])
    for inputs, outcome in zip(requests, built.run(*requests), strict=True):
        np.testing.assert_allclose(outcome.outputs[0], oracle(model, inputs)[0], atol=tolerance)


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize("mask", MASKS)
def test_masks_over_a_varying_number_of_tokens(mask, is_quantized, tmp_path):
    model = model_of(mask, is_quantized=is_quantized)
    built = Built(model, tmp_path, dim={"n": (1, MOST)})
    check(model, built, tolerance=0.031 if is_quantized else 1e-5)
    hiding = only_attention(built.compilation).weighting.hiding
    if not is_quantized or "added" not in mask:
        assert (hiding and ("flags" if hiding.flags else "diagonal")) == MASKS[mask][1]


@pytest.mark.parametrize("cpu", ["generic", *(pytest.param(f"cortex-m{n}", marks=pytest.mark.slow) for n in (4, 55))])
@pytest.mark.parametrize(("mask", "is_quantized"), [("added padding", False), ("padding", True)])
def test_one_query_shares_each_key_within_its_group(mask, is_quantized, cpu, tmp_path):
    model = model_of(mask, 1, is_quantized)
    built = Built(model, tmp_path, dim={"n": (1, MOST)}, cpu=cpu)
    check(model, built, 1, 0.031 if is_quantized else 1e-5)
    assert only_attention(built.compilation).scores.rows == 2


@pytest.mark.parametrize("node", ["Attention<is_causal = 1>(q, k, v)", "Attention(q, k, v, keep)"])
def test_the_attention_operator_over_a_varying_number_of_tokens(node, tmp_path):
    """The mask is spread over the queries, as ONNX Runtime asks."""
    ports = "float[1,4,n,6] q, float[1,2,n,6] k, float[1,2,n,6] v, bool[n] kept"
    spread = "n = Shape(kept)  square = Concat<axis = 0>(n, n)  keep = Expand(kept, square)"
    model = parse(f"({ports}) => (y) {{ {spread}  y = {node} }}", opset=23)
    built = Built(model, tmp_path, dim={"n": (1, MOST)})
    check(model, built)
    assert only_attention(built.compilation).keys.buffer is built.compilation.plan.program.inputs[1].view.buffer


@pytest.mark.parametrize("is_quantized", [False, True])
def test_a_weights_file_takes_a_mask(is_quantized, tmp_path):
    model = model_of("a triangle made in the run", is_quantized=is_quantized)
    built = Built(model, tmp_path, dim={"n": (1, MOST)}, weights_file=True)
    check(model, built, tolerance=0.031 if is_quantized else 1e-5)
    assert only_attention(built.compilation).weighting.hiding


def test_a_causal_mask_halves_the_work():
    def cycles(mask):
        text = MASKS[mask][0]
        ports = "float[4,200,8] q, float[4,8,200] k, float[4,200,8] v"
        nodes = f"s = MatMul(q, k)  {text.replace('start = 2', 'start = 1')}  p = Softmax(t_)  y = MatMul(p, v)"
        return compiled(parse(f"({ports}) => (y) {CONSTANTS.replace('-20', '-1e4')} {{ {nodes} }}")).plan.cycles

    assert cycles("a triangle made in the run") < 0.6 * cycles("none")


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_tied_embedding_is_stored_once(has_bias, tmp_path):
    table = ", ".join(map(str, np.random.default_rng(0).normal(size=50 * 12).round(2)))
    model = parse(f"""(int64[1] token) => (y) <float[50,12] table = {{{table}}}, float[1] bias = {{{int(has_bias)}}}> {{
        x = Gather(table, token)  h = Tanh(x)  y = Gemm<transB = 1>(h, table, bias) }}""")
    built = Built(model, tmp_path)
    np.testing.assert_allclose(built.outputs([7])[0], oracle(model, [[7]])[0], atol=1e-5)
    for cpu in "cortex-m4", "cortex-m55":
        assert compiled(model, cpu=cpu).manifest["weight_bytes"] < 2 * 4 * 50 * 12
