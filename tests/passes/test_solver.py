"""Weighted sums of integers need no float, and stay within a step, wherever their numbers lie."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import Built, compiled, oracle, parse

from onnx2c.ir.evaluate import run_program

SHAPE = 1, 6, 4, 5
BODIES = {
    "add": "r = Add(a, b)",
    "three terms": "d = Sub(a, b)  e = Add(d, c)  r = Relu(e)",
    "broadcast": "r = Sub(a, c)",
    "gains of any sign": "g = Mul(a, gains)  h = Add(g, gains)  r = Relu(h)",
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


@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4", "cortex-m55"])
def test_the_c_multiplies_by_either_sign_as_the_evaluator_does(cpu, tmp_path):
    model, inputs = summing(BODIES["gains of any sign"], "int16", "int16", by_channel=True)
    built = Built(model, tmp_path, cpu=cpu, weights_file=True)
    np.testing.assert_array_equal(built.outputs(*inputs)[0], run_program(built.compilation.plan.program, inputs)[0])
