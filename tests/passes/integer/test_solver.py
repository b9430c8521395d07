"""Weighted sums of integers need no float, and stay within a step, wherever their numbers lie."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import Built, compiled, oracle, parse

from onnx2c.ir.evaluate import run_program

SHAPE = 1, 6, 4, 5
BODIES = {
    "add": "r = Add(a, b)",
    "three terms": "d = Sub(a, b)  e = Add(d, c)  r = Relu(e)",
    "broadcast": "r = Sub(a, c)",
    "gains of any sign": "g = Mul(a, gains)  h = Add(g, gains)  r = Relu(h)",
    "prelu": "r = PRelu(a, gains)",
    "bands of rows": "m = Mul(a, plane)  r = Add(m, gains)",
    "global mean": "r = GlobalAveragePool(a)",
    "mean of an axis": "r = ReduceMean(a, last)",
    "negated mean": "m = ReduceMean(a, last)  r = Mul(m, minus)",
}
TYPES = [("int8", "int8"), ("int8", "int16"), ("int16", "int8"), ("int16", "int16")]


def summing(body, source, target, *, span=8, by_channel=False):
    """`body` makes `r` from `a`, `b`, and `c`, which has one value for each channel. The result covers `span`."""
    rng, channels = np.random.default_rng(0), (6,) if by_channel else ()
    axes = ", ".join(map(str, SHAPE))
    model = parse(f"""({source}[{axes}] x, {source}[{axes}] v, {source}[1, 6, 1, 1] w) => (y) {{
        a = DequantizeLinear(x, xs, xz)  b = DequantizeLinear(v, vs, vz)  c = DequantizeLinear(w, ws, wz)
        {body}  y = QuantizeLinear(r, ys, yz) }}""")
    constants = {"gains": np.float32([2, -1, 0, 0.01, -0.3, 1]).reshape(6, 1, 1), "minus": np.float32(-0.7)}
    for name, dtype, covered in ("x", source, 6), ("v", source, 2.5), ("w", source, 1), ("y", target, span):
        info = np.iinfo(dtype)
        constants[f"{name}s"] = np.float32(rng.uniform(0.5, 1, channels) * covered / (info.max - info.min))
        constants[f"{name}z"] = np.asarray(rng.integers(info.min // 8, info.max // 8, channels), dtype)
    constants["plane"] = np.float32(rng.uniform(-1, 1, (6, 4, 1)))
    constants["last"] = np.int64([3])
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), n) for n, a in constants.items() if n in used)
    info = np.iinfo(source)
    inputs = [rng.integers(info.min, info.max, shape, source, endpoint=True) for shape in (SHAPE, SHAPE, (1, 6, 1, 1))]
    inputs[0][0, 0, 0], inputs[0][0, 1, 0] = info.min, info.max
    return model, inputs


def check(model, inputs, **options):
    compilation = compiled(model, **options)
    (got,), (want,) = run_program(compilation.plan.program, inputs), oracle(model, inputs)
    np.testing.assert_allclose(got.astype(int), want, rtol=0, atol=1)
    assert len(np.unique(want)) > 2
    assert not compilation.manifest["uses_float"]


@pytest.mark.parametrize("weights_file", [False, True])
@pytest.mark.parametrize("source, target", TYPES)
@pytest.mark.parametrize("body", BODIES)
def test_a_weighted_sum_needs_no_float(body, source, target, weights_file):
    check(*summing(BODIES[body], source, target), weights_file=weights_file)


@pytest.mark.parametrize("weights_file", [False, True])
@pytest.mark.parametrize("source, target", [TYPES[0], TYPES[-1]])
@pytest.mark.parametrize("body", ["add", "broadcast", "gains of any sign", "mean of an axis"])
def test_scales_and_zero_points_may_differ_by_channel(body, source, target, weights_file):
    check(*summing(BODIES[body], source, target, by_channel=True), weights_file=weights_file)


@pytest.mark.parametrize("span", [0.5, 3000])
@pytest.mark.parametrize("body", ["add", "global mean", "mean of an axis"])
def test_a_weights_file_takes_16_bit_results_of_any_span(body, span):
    check(*summing(BODIES[body], "int8", "int16", span=span), weights_file=True)


@pytest.mark.parametrize("depth, ratio", [(512, 2**-5), (1024, 2**-6), (4096, 2**-9)])
def test_a_weights_file_takes_a_16_bit_layer_that_is_summed_in_pieces(depth, ratio):
    model = parse(f"""(int16[8, {depth}] x) => (y) <float s = {{0.001}}, float t = {{{ratio}}}, int16 z = {{0}}> {{
        a = DequantizeLinear(x, s, z)  f = DequantizeLinear(w, t)  r = MatMul(a, f)  y = QuantizeLinear(r, s, z) }}""")
    rng = np.random.default_rng(0)
    model.graph.initializer.append(numpy_helper.from_array(rng.integers(-127, 128, (depth, 9), np.int8), "w"))
    x = rng.integers(-200, 200, (8, depth), np.int16)
    x[0] = 32767
    check(model, [x], weights_file=True)


def test_a_division_in_an_index_is_not_taken_for_a_mean():
    body = "j = Cast<to = 7>(n)  k = Div(last, j)  r = Gather<axis = 3>(a, k)"
    model, inputs = summing(body, "int16", "int16", span=2)
    model.graph.input.append(helper.make_tensor_value_info("n", TensorProto.INT32, [1]))
    check(model, [*inputs, np.int32([2])], weights_file=True)


@pytest.mark.parametrize("span", [8, 0.2])
def test_a_mean_over_a_length_that_varies(span):
    model, inputs = summing(BODIES["global mean"], "int8", "int16", span=span)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "rows"
    (zero_point,) = (numpy_helper.to_array(each) for each in model.graph.initializer if each.name == "xz")
    inputs[0] = np.random.default_rng(0).integers(-3, 4, (1, 6, 7, 5), np.int8) + zero_point
    check(model, inputs, weights_file=True, dim="rows=1..50")


@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4", "cortex-m55"])
def test_the_c_multiplies_by_either_sign_as_the_evaluator_does(cpu, tmp_path):
    model, inputs = summing(BODIES["gains of any sign"], "int16", "int16", by_channel=True)
    built = Built(model, tmp_path, cpu=cpu, weights_file=True)
    np.testing.assert_array_equal(built.outputs(*inputs)[0], run_program(built.compilation.plan.program, inputs)[0])


@pytest.mark.parametrize(
    "dtype, total, level",
    [("int32", "total = Identity(first)", 3_000_000), ("int8", "total = ReduceSum(a, both)", 100)],
)
def test_a_quotient_by_a_length_is_not_always_a_mean_of_levels(dtype, total, level):
    model = parse(f"""({dtype}[n, 6] x) => (y)
        <float s = {{1}}, float t = {{{level / 10}}}, int8 z = {{0}}, int64[2] both = {{0, 1}}, int64 top = {{0}}> {{
        a = DequantizeLinear(x, s)  first = Gather(a, top)  {total}
        shape = Shape<end = 1>(x)  count = Cast<to = 1>(shape)
        r = Div(total, count)  y = QuantizeLinear(r, t, z) }}""")
    inputs = [np.full((2, 6), level, dtype)]
    (got,), (want,) = run_program(compiled(model, dim="n=1..9").plan.program, inputs), oracle(model, inputs)
    np.testing.assert_array_equal(got, want)
