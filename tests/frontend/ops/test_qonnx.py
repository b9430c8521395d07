"""QONNX's quantisers against their definitions, and the kernels that models made of them reach."""

import decimal

import numpy as np
import pytest
from frontend.evaluation import normal, trace
from frontend.single_nodes import Fed, agree, check_node, one_node
from onnx import helper, numpy_helper
from support import Built, parse

from onnx2c import CompileError
from onnx2c.ir.layers import Conv
from onnx2c.quantize.graph.folding import require_float
from onnx2c.verify.reference import Reference

QONNX = "qonnx.custom_op.general"
MODES = {
    "ROUND": decimal.ROUND_HALF_EVEN,
    "half_even": decimal.ROUND_HALF_EVEN,
    **{name: getattr(decimal, f"ROUND_{name}") for name in ("FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN")},
    "CEIL": decimal.ROUND_CEILING,
}
QUARTERS = np.arange(-48, 48, dtype=np.float32).reshape(2, 48) / 8  # of a step of 0.5
F = np.float32


def rounded(x, mode="ROUND"):
    return np.vectorize(lambda e: decimal.Decimal(float(e)).to_integral_value(MODES[mode]), otypes=[F])(x)


def on_grid(x, scale, low, high, zero=0, mode="ROUND"):
    return (rounded(np.clip(x / F(scale) + F(zero), low, high), mode) - F(zero)) * F(scale)


def both_give(model, arrays, expected):
    """The compiler, and the reference that `verify` uses."""
    agree(model, arrays, expected, atol=0)
    reference = Reference(model)
    assert reference.name.startswith("ONNX Runtime")
    results = reference.run({port.name: array for port, array in zip(model.graph.input, arrays, strict=True)})
    np.testing.assert_array_equal(results["y0"], expected[0])


@pytest.mark.parametrize("zero", [0, 3, 0.25])
@pytest.mark.parametrize("mode", MODES)
def test_rounding_modes(mode, zero):
    expected = [on_grid(QUARTERS, 0.5, -8, 7, zero, mode)]
    inputs = [Fed(QUARTERS), F(0.5), F(zero), F(4)]
    both_give(one_node("Quant", inputs, domain=QONNX, rounding_mode=mode), [QUARTERS], expected)
    both_give(one_node("Quant", [QUARTERS, *inputs[1:]], domain=QONNX, rounding_mode=mode), [], expected)


@pytest.mark.parametrize("scale", [0.013, 2**-7, [[0.013], [0.2]]])
@pytest.mark.parametrize(
    ("bits", "signed", "narrow", "low", "high"),
    [
        (1, 0, 0, 0, 1),
        (2, 1, 1, -1, 1),
        (8, 1, 0, -128, 127),
        (8, 1, 1, -127, 127),
        (8, 0, 0, 0, 255),
        (8, 0, 1, 0, 254),
        (9, 1, 0, -256, 255),
        (16, 0, 0, 0, 65535),
        (32, 1, 0, -(2**31), 2**31 - 1),
    ],
)
def test_ranges(bits, signed, narrow, low, high, scale):
    x = normal(2, 48) * 3
    model = one_node("IntQuant", [Fed(x), F(scale), F(0), F(bits)], domain=QONNX, signed=signed, narrow=narrow)
    both_give(model, [x], [on_grid(x, scale, low, high)])


@pytest.mark.parametrize("domain", [QONNX, "finn.custom_op.general", "onnx.brevitas"])
def test_one_bit_gives_signs(domain):
    expected = [np.where(QUARTERS >= 0, F(0.3), F(-0.3))]
    check_node("BipolarQuant", QUARTERS, F(0.3), domain=domain, expected=expected)
    model = one_node("Quant", [Fed(QUARTERS), F(0.3), F(0), F(1)], domain=domain)
    del model.opset_import[-1]
    both_give(model, [QUARTERS], expected)


@pytest.mark.parametrize("mode", ["FLOOR", "ROUND"])
def test_truncation(mode):
    levels = rounded(QUARTERS / F(0.125) + 4)
    start = [Fed(QUARTERS), F(0.125), F(4), F(8)]
    first = one_node("Trunc", [*start, F(6)], domain=QONNX, rounding_mode=mode)
    both_give(first, [QUARTERS], [(rounded(levels / 4, mode) - 4) * F(0.125)])
    second = one_node("Trunc", [*start, F(0.5), F(4)], domain=QONNX, rounding_mode=mode)
    both_give(second, [QUARTERS], [(rounded(np.clip(levels / 4, -8, 7), mode) - 1) * F(0.5)])


@pytest.mark.parametrize(
    ("width", "settings", "message"),
    [(Fed(F([4])), {}, "must be a constant"), (F(2.5), {}, "whole number"), (F(4), {"rounding_mode": "X"}, "HALF_UP")],
)
def test_refusals(width, settings, message):
    with pytest.raises(CompileError, match=message):
        trace(one_node("Quant", [Fed(QUARTERS), F(1), F(0), width], domain=QONNX, **settings))


@pytest.mark.parametrize("weights_file", [False, True])
@pytest.mark.parametrize(("bits", "scale"), [(2, 0.5), (4, 0.25), (4, 0.23), (8, 2**-5), (8, 0.03137)])
def test_a_network_runs_in_integer_layers(bits, scale, weights_file, tmp_path):
    model = parse(f"""(float[16,12] x) => (y) <float s = {{{scale}}}, float z = {{0}}, float n = {{{bits}}}> {{
        a = {QONNX}.Quant(x, s, z, n)  u = {QONNX}.Quant(w, s, z, n)  p = MatMul(a, u)  r = Relu(p)
        b = {QONNX}.Quant<signed = 0>(r, s, z, n)  t = {QONNX}.BipolarQuant(v, s)  y = MatMul(b, t) }}""")
    x, w, v = normal(16, 12), normal(12, 8) / 2, normal(8, 4)
    model.opset_import.append(helper.make_opsetid(QONNX, 1))
    model.graph.initializer.extend([numpy_helper.from_array(w, "w"), numpy_helper.from_array(v, "v")])
    span = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    hidden = on_grid(on_grid(x, scale, *span) @ on_grid(w, scale, *span), scale, 0, 2**bits - 1)
    built = Built(model, tmp_path, weights_file=weights_file)
    np.testing.assert_allclose(built.outputs(x)[0], hidden @ (np.sign(v) * F(scale)), atol=1e-5)
    layers = [node for node in built.compilation.plan.program.graph.walk() if isinstance(node, Conv)]
    assert [layer.is_integer for layer in layers] == [True, True]


def test_quantize_knows_that_the_model_is_quantised_already():
    with pytest.raises(CompileError, match="quantised already"):
        require_float(one_node("Quant", [Fed(QUARTERS), F(0.5), F(0), F(4)], domain=QONNX))
