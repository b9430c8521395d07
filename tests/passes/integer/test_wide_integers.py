"""16-bit activations, and layers whose result is float, run in integers and stay within a step of ONNX Runtime."""

import numpy as np
import pytest
from onnx import numpy_helper
from support import Built, compiled, oracle, parse

from onnx2c.ir.evaluate import run_program
from onnx2c.ir.layers import Conv

RANDOM = np.random.default_rng(0)
PAIRS = [("int16", "int16"), ("int8", "int16"), ("int16", "int8"), ("uint16", "uint16")]


def grid(prefix, dtype, span, offset=0.3):
    info = np.iinfo(dtype)
    zero_point = np.array(info.min + round(offset * (info.max - info.min)), dtype)
    return {f"{prefix}s": np.float32(span / (info.max - info.min)), f"{prefix}z": zero_point}


def between(source, target, shape, body, span=8, offset=0.3, **constants):
    """`body` makes `r` from the real values `a` and `b`. Returns the model, and inputs that reach both ends."""
    axes = ", ".join(map(str, shape))
    last = "y = Identity(r)" if target == "float" else "y = QuantizeLinear(r, ys, yz)"
    model = parse(f"""({source}[{axes}] x, {source}[{axes}] v) => (y) {{
        a = DequantizeLinear(x, xs, xz)  b = DequantizeLinear(v, vs, xz)  {body}  {last} }}""")
    constants |= grid("x", source, 6) | {"vs": grid("v", source, 2.5)["vs"]}
    constants |= {} if target == "float" else grid("y", target, span, offset)
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(a), name) for name, a in constants.items())
    info = np.iinfo(source)
    inputs = RANDOM.integers(info.min, info.max, (2, *shape), source, endpoint=True)
    inputs.reshape(2, -1)[:, :2] = info.min, info.max
    return model, list(inputs)


def weights(*shape):
    scales = np.float32(RANDOM.uniform(0.5, 1, shape[0]) / 127 / np.sqrt(np.prod(shape[1:])))
    return {"w": RANDOM.integers(-127, 127, shape, np.int8), "ws": scales}


def check(model, inputs, atol=1, **options):
    compilation = compiled(model, **options)
    ((got,), (want,)) = run_program(compilation.plan.program, inputs), oracle(model, inputs)
    np.testing.assert_allclose(got.astype(float), want, rtol=0, atol=atol)
    assert len(np.unique(want)) > 3
    return compilation


@pytest.mark.parametrize("source, target", PAIRS)
@pytest.mark.parametrize(
    "body",
    [
        "f = DequantizeLinear<axis = 0>(w, ws)  c = Conv<pads = [1, 1, 1, 1]>(a, f)  r = Relu(c)",
        "r = Add(a, b)",
        "d = Sub(a, b)  r = Relu(d)",
        "r = Mul(a, gains)",
        "r = Concat<axis = 1>(a, b)",
        "r = MaxPool<kernel_shape = [2, 2]>(a)",
        "r = GlobalAveragePool(a)",
    ],
    ids=lambda body: body.split("= ")[-1][:12],
)
def test_an_operator_between_levels_needs_no_float(source, target, body):
    gains = np.float32(RANDOM.uniform(0.2, 2, (6, 1, 1)))
    model, inputs = between(source, target, (1, 6, 5, 7), body, gains=gains, **weights(4, 6, 3, 3))
    assert not check(model, inputs).manifest["uses_float"]


@pytest.mark.parametrize("source, target", PAIRS)
def test_a_softmax_needs_no_float(source, target):
    model, inputs = between(source, target, (5, 11), "r = Softmax(a)", span=1, offset=0)
    assert not check(model, inputs).manifest["uses_float"]


@pytest.mark.parametrize("weights_file", [False, True])
@pytest.mark.parametrize("dtype, classes, span", [("int16", 11, 0.4), ("uint16", 11, 0.4), ("int16", 2000, 0.003)])
def test_a_softmax_may_have_a_calibrated_scale(dtype, classes, span, weights_file):
    model, inputs = between(dtype, dtype, (3, classes), "r = Softmax(a)", span=span, offset=0)
    assert not check(model, inputs, weights_file=weights_file).manifest["uses_float"]


def test_a_filter_too_long_for_32_bits_is_summed_in_pieces():
    body = "f = DequantizeLinear<axis = 0>(w, ws)  r = Gemm<transB = 1>(a, f)"
    model, (x, v) = between("int16", "int16", (2, 3000), body, span=300, **(stored := weights(5, 3000)))
    x[0] = np.where(stored["w"][0] > 0, 32767, -32768)  # its sum is near 2**32.5
    assert not check(model, [x, v]).manifest["uses_float"]


@pytest.mark.parametrize("source", ["int8", "int16"])
def test_a_layer_with_a_float_result_multiplies_in_integers(source):
    body = "f = DequantizeLinear<axis = 0>(w, ws)  g = Gemm<transB = 1>(a, f, bias)  r = Relu(g)"
    model, inputs = between(source, "float", (3, 40), body, bias=np.float32(RANDOM.normal(size=7)), **weights(7, 40))
    nodes = check(model, inputs, atol=1e-5).plan.program.graph.nodes
    assert [node.is_integer for node in nodes if isinstance(node, Conv)] == [True]


@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4", "cortex-m55"])
def test_the_c_gives_the_bits_of_the_evaluator(cpu, tmp_path):
    def rounded(name):
        return f"{name}q = QuantizeLinear({name}, ys, yz)  {name}r = DequantizeLinear({name}q, ys, yz)"

    body = f"""f = DequantizeLinear<axis = 0>(w, ws)  c = Conv<pads = [1, 1, 1, 1]>(a, f)  {rounded("c")}
        s = Add(cr, b)  {rounded("s")}  m = MaxPool<kernel_shape = [2, 2]>(sr)  {rounded("m")}
        p = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 0]>(mr)  {rounded("p")}  r = Softmax<axis = 1>(pr)"""
    model, inputs = between("int16", "int16", (1, 6, 5, 7), body, offset=0.8, **weights(6, 6, 3, 3))
    built = Built(model, tmp_path, cpu=cpu)
    assert not built.manifest["uses_float"]
    np.testing.assert_array_equal(built.outputs(*inputs)[0], run_program(built.compilation.plan.program, inputs)[0])
    np.testing.assert_allclose(built.outputs(*inputs)[0], oracle(model, inputs)[0], rtol=0, atol=2)
