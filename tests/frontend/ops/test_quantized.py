"""Every quantised form."""

import ml_dtypes
import numpy as np
import pytest
from frontend.evaluation import integers, normal
from frontend.single_nodes import Fed, agree, check, count, evaluate, fed, one_node
from onnx.reference import ReferenceEvaluator

from onnx2c.errors import CompileError
from onnx2c.frontend.ops.packed_formats import FORMATS
from onnx2c.ir.layers import Conv
from onnx2c.ir.uses import reads
from onnx2c.passes.pipeline import optimize

MICROSOFT = {"domain": "com.microsoft"}
OUT = np.float32(0.043), np.uint8(120)


def quantized(*shape, scale=0.021, zero=131):
    return Fed(integers(np.uint8, *shape)), np.float32(scale), np.uint8(zero)


def weights(*shape, channels):
    return integers(np.int8, *shape, low=-63, high=63), abs(normal(channels)) / 300, np.zeros(channels, np.int8)


def largest_buffer(program):
    """In flash or in RAM."""
    return max(buffer.byte_size(0) for node in optimize(program).graph.walk() for buffer in reads(node))


def check_with_reference(operator, *inputs, **settings):
    """For operators that ONNX Runtime lacks."""
    model = one_node(operator, inputs, opset=29, **settings)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(model).run(None, {"x0": inputs[0].array})
    agree(model, fed(inputs), expected, atol=0)
    return expected[0]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16])
def test_blocked_scales(dtype):
    scales, zeros = abs(normal(3, 3)) / 50, integers(dtype, 3, 3, low=0, high=90)
    check("QuantizeLinear", Fed(normal(3, 10)), scales, zeros, block_size=4)
    check("DequantizeLinear", Fed(integers(dtype, 3, 10)), scales, zeros, block_size=4)


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int4", "uint2"])
def test_narrow_types_saturate(name):
    zero = np.zeros((), getattr(ml_dtypes, name))
    steps = check_with_reference("QuantizeLinear", Fed(normal(50) ** 9), np.float32(0.01), zero)
    check_with_reference("DequantizeLinear", Fed(steps), np.float32(0.01), zero)


@pytest.mark.parametrize("x", [normal(3, 7), abs(normal(5)), -abs(normal(5)), np.zeros(3, np.float32)])
def test_dynamic_quantize_linear(x):
    check("DynamicQuantizeLinear", Fed(x), outputs=3)


def test_integer_products():
    x, zero = Fed(integers(np.uint8, 1, 4, 5, 5)), Fed(np.array(7, np.uint8))
    check("ConvInteger", x, integers(np.uint8, 6, 2, 3, 3), zero, np.uint8(99), group=2, pads=[1, 1, 1, 0])
    check("MatMulInteger", x, integers(np.uint8, 5, 3), zero, integers(np.uint8, 3))
    check("DynamicQuantizeMatMul", Fed(normal(2, 5)), *weights(5, 3, channels=3), normal(3), **MICROSOFT)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("given", [np.array, lambda zero: Fed(np.array(zero)), lambda _: None])
def test_integer_products_with_constant_weights_are_layers(dtype, given):
    zero, filters = given(dtype(7)), integers(np.uint8, 6, 2, 3, 3, high=127)
    image, window = Fed(integers(dtype, 2, 4, 6, 5), (2,)), {"pads": [1, 2, 1, 0], "strides": [2, 1], "group": 2}
    if dtype == np.uint8:  # ONNX Runtime has no other ConvInteger
        assert count(check("ConvInteger", image, filters, zero, np.uint8(199), atol=0, **window), Conv) == 1
    columns, offsets = integers(dtype, 5, 3, low=0, high=63), integers(dtype, 3, low=0)
    assert count(check("MatMulInteger", image, columns, zero, offsets, atol=0), Conv) == 1
    assert count(check("MatMulInteger", image, Fed(columns), zero, offsets, atol=0), Conv) == 0


def test_each_row_may_have_its_own_zero_point():
    rows, zeros, columns = integers(np.uint8, 4, 5), integers(np.uint8, 4), integers(np.int8, 5, 3)
    (y,) = evaluate("MatMulInteger", Fed(rows), columns, Fed(zeros))
    np.testing.assert_array_equal(y, (rows.astype(int) - zeros[:, None]) @ columns)


def test_products_become_layers():
    bias = integers(np.int32, 3, low=-999, high=999)
    programs = [
        check("QLinearConv", *quantized(1, 2, 5, 5), *weights(3, 2, 3, 3, channels=3), *OUT, bias, pads=[1] * 4),
        check("QLinearMatMul", *quantized(2, 4, 5), *weights(5, 3, channels=3), *OUT),
        check("QGemm", *quantized(4, 5), *weights(3, 5, channels=3), bias, *OUT, transB=1, alpha=0.5, **MICROSOFT),
        check("QGemm", *quantized(5, 4), *weights(5, 3, channels=3), bias, transA=1, **MICROSOFT),
    ]
    assert [count(program, Conv) for program in programs] == [1] * 4


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "pads": [1, 0, 0, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "channels_last": 1}),
        ("QLinearGlobalAveragePool", {}),
    ],
)
def test_operators_of_one_input(operator, attributes):
    check(operator, *quantized(2, 3, 4, 5), *OUT, atol=1, **attributes, **MICROSOFT)  # ties may round either way


def test_operators_of_several_inputs():
    a, b = quantized(2, 3, 4), quantized(1, 3, 4, scale=0.033, zero=17)
    check("QLinearAdd", *a, *b, *OUT, **MICROSOFT)
    check("QLinearMul", *a, *b, *OUT, **MICROSOFT)
    check("QLinearConcat", *OUT, *a, *b, axis=0, **MICROSOFT)
    check("QLinearWhere", Fed(normal(2, 3, 4) > 0), *a, *b, *OUT, **MICROSOFT)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["none", "packed"])
def test_matmul_n_bits_stays_packed(bits, zeros):
    codes, scales = integers(np.uint8, 40, 3, 4 * bits), normal(40, 3) / 50
    zeros = integers(np.uint8, 40, -(-3 * bits // 8)) if zeros == "packed" else None
    settings = {"K": 90, "N": 40, "bits": bits, "block_size": 32, **MICROSOFT}
    program = check("MatMulNBits", Fed(normal(2, 90)), codes, scales, zeros, None, normal(40), atol=1e-4, **settings)
    assert largest_buffer(program) == codes.size


@pytest.mark.parametrize("kind", [0, 1])
def test_matmul_bnb4_stays_packed(kind):
    codes, settings = integers(np.uint8, 1000), {"K": 50, "N": 40, "block_size": 32, "quant_type": kind, **MICROSOFT}
    assert largest_buffer(check("MatMulBnb4", Fed(normal(2, 50)), codes, normal(63), **settings)) == codes.size


@pytest.mark.parametrize("zeros", [None, integers(np.uint8, 5, 2)])
def test_gather_block_quantized(zeros):
    inputs = integers(np.uint8, 5, 24), Fed(np.array([[4, -2], [0, 9]])), normal(5, 3), zeros
    check("GatherBlockQuantized", *inputs, block_size=16, **MICROSOFT)


@pytest.mark.parametrize("name", FORMATS)
def test_dequantize_packed(name):
    elements, size, _ = FORMATS[name]
    check_with_reference("DequantizePacked", Fed(integers(np.uint8, 4 * size)), format=name, shape=[2, 2 * elements])


def test_a_codebook_format_is_refused():
    with pytest.raises(CompileError, match="iq2_xs"):
        evaluate("DequantizePacked", Fed(integers(np.uint8, 74)), format="gguf:iq2_xs", shape=[256], opset=29)


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize(("radix", "group"), [(2, 1), (8, 1), (256, 1), (3, 5), (5, 3), (7, 11), (11, 18)])
def test_pack_and_unpack(word, radix, group):
    codes, settings = integers(np.uint8, 41, 2, high=radix - 1), {"radix": radix, "group_size": group, "axis": 0}
    words = check_with_reference("Pack", Fed(codes), output_type=word, **settings)
    np.testing.assert_array_equal(evaluate("Unpack", Fed(words), np.array(41), opset=29, **settings)[0], codes)
