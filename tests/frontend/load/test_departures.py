"""What real files hold, though the specification does not have it or is silent on it."""

import numpy as np
import pytest
from frontend.evaluation import assert_matches, integers, ints, normal, trace
from frontend.single_nodes import Fed, check, count
from support import parse

from onnx2c.frontend.load.model_file import load_model
from onnx2c.ir import dims
from onnx2c.ir.evaluate import run_program
from onnx2c.ir.layers import Conv

IMAGE, NOTHING = Fed(normal(1, 2, 6, 7)), np.float32([])


def with_axes(text, name):
    model = parse(text)
    for dim in (dim for port in model.graph.input for dim in port.type.tensor_type.shape.dim if dim.dim_param):
        dim.dim_param = name
    return model


@pytest.mark.parametrize("name", ["?", "None", "-1", "unknown", "*"])
def test_axes_that_share_a_placeholder_are_apart(name):
    model = with_axes("(float[1,p,p] x) => (y) { y = Transpose(x) }", name)
    assert_matches(model, [normal(1, 2, 5)], dim={name: (1, 5)})
    assert list(trace(model, dim={name: (1, 5)}).fields) == ["x_1", "x_2"]


def test_a_placeholder_bounds_the_axes_that_have_no_bound_of_their_own():
    model = with_axes("(float[p,p,p] x) => (y) { y = Neg(x) }", "?")
    for options, shape in [({"dim": "?=1..5 x_2=9"}, [5, 5, 9]), ({"default_max": 5}, [1, 5, 5])]:
        assert list(map(dims.upper, trace(model, **options).inputs[0].view.shape)) == shape


def test_a_placeholder_that_is_one_size_keeps_its_field():
    model = with_axes("(float[p,2] a, float[p,2] b) => (y) { y = Add(a, b) }", "None")
    assert list(trace(model, default_max=4).fields) == ["None"]


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("Affine", {"alpha": 0.5, "beta": 2.0}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 0.5, "beta": 2.0}),
        ("ParametricSoftplus", {"alpha": 0.5, "beta": 2.0}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, -2.0]}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("MeanVarianceNormalization", {"across_channels": 1}),
        ("MeanVarianceNormalization", {"normalize_variance": 0}),
    ],
)
def test_experimental_operators(operator, attributes):
    check(operator, IMAGE, opset=7, **attributes)


def test_an_old_opset_needs_no_output_shape_and_may_hold_an_experimental_operator():
    model = parse("(float[1,2,6,7] x) => (float[] y) { s = Affine<alpha = 2.0>(x)  y = Relu(s) }", opset=3)
    (result,) = run_program(trace(load_model(model).model), [IMAGE.array])
    np.testing.assert_array_equal(result, np.maximum(2 * IMAGE.array, 0))


def test_resize_takes_an_empty_tensor_for_an_input_that_is_left_out():
    check("Resize", IMAGE, NOTHING, NOTHING, ints(1, 2, 3, 9), opset=19)


def test_stft_takes_a_signal_of_rank_two():
    check("STFT", Fed(normal(2, 40)), np.int64(8), normal(16), np.int64(16), opset=17)


@pytest.mark.parametrize("counts_padding", [0, 1])
@pytest.mark.parametrize("pads", [[0, 0, 0, 0], [1, 1, 1, 1], [0, 2, 1, 0]])
def test_a_quantised_pool_counts_what_ceil_mode_lets_hang_over(counts_padding, pads):
    x, levels = Fed(integers(np.uint8, 1, 2, 6, 7)), (np.float32(0.05), np.uint8(120))
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": pads, "ceil_mode": 1, "domain": "com.microsoft"}
    check("QLinearAveragePool", x, *levels, *levels, count_include_pad=counts_padding, atol=1, **window)


def test_g_idx_may_be_padded_to_whole_blocks():
    weights, groups = integers(np.uint8, 3, 3, 8), np.arange(48, dtype=np.int32) % 3
    sizes = {"K": 40, "N": 3, "block_size": 16, "domain": "com.microsoft"}
    check("MatMulNBits", Fed(normal(2, 40)), weights, normal(9), None, groups, atol=1e-4, **sizes)


@pytest.mark.parametrize(("taps", "stride", "dilation"), [(3, 2, 1), (2, 3, 1), (5, 4, 1), (3, 2, 2), (4, 3, 2)])
def test_conv_transpose_keeps_an_infinity_within_its_reach(taps, stride, dilation):
    x, w = normal(1, 4, 4, 3), normal(4, 2, taps, taps)
    x[0, 1, 1, 2] = np.inf
    window = {"strides": [stride] * 2, "dilations": [dilation, 1], "pads": [2, 0, 1, 1], "output_padding": [0, 1]}
    assert count(check("ConvTranspose", Fed(x, (2,)), w, normal(4), group=2, **window), Conv)
