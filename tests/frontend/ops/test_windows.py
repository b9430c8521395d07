"""Convolutions, pools, normalisations and products."""

import itertools

import numpy as np
import pytest
from frontend.evaluation import integers, normal
from frontend.single_nodes import Fed, check, count, evaluate

from onnx2c.errors import CompileError
from onnx2c.ir.evaluate import RunError
from onnx2c.ir.layers import Conv

TRANSPOSED = [
    {},
    {"strides": [2, 2]},
    {"strides": [2, 3], "pads": [1, 0, 2, 1], "output_padding": [1, 2]},
    {"strides": [2, 1], "dilations": [2, 3], "pads": [3, 4, 0, 1]},
    {"strides": [1, 2], "pads": [4, 5, 0, 0]},
    {"strides": [4, 3], "dilations": [1, 2]},
    {"strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"strides": [2, 3], "auto_pad": "SAME_LOWER"},
    {"strides": [2, 2], "auto_pad": "VALID"},
]


@pytest.mark.parametrize(("attributes", "group"), list(itertools.product(TRANSPOSED, [1, 2])))
def test_conv_transpose(attributes, group):
    x, w, bias = normal(2, 4, 5, 6), normal(4, 3, 3, 2), normal(3 * group)
    assert count(check("ConvTranspose", Fed(x, (2,)), w, bias, group=group, **attributes), Conv) >= 1
    check("ConvTranspose", Fed(x), Fed(w), bias, group=group, **attributes)


@pytest.mark.parametrize("length", [8, 10, 11, 12])
def test_conv_transpose_to_a_given_shape(length):
    check("ConvTranspose", Fed(normal(1, 2, 5)), normal(2, 3, 3), strides=[2], output_shape=[length])


def test_col2im():
    shapes = np.array([5, 6]), np.array([2, 3])
    check("Col2Im", Fed(normal(2, 12, 15)), *shapes, strides=[2, 1], dilations=[1, 2], pads=[1, 2, 0, 1])


def test_deform_conv():
    inputs = normal(2, 4, 5, 5), normal(6, 2, 2, 3), normal(2, 24, 3, 3) * 2, normal(6), normal(2, 12, 3, 3)
    check("DeformConv", *map(Fed, inputs), group=2, offset_group=2, strides=[2, 1], pads=[1, 0, 1, 0])


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pools(p):
    x = Fed(normal(1, 2, 6, 7))
    check("LpPool", x, p=p, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1)
    check("GlobalLpPool", x, p=p, opset=18)


def test_max_unpool_checks_its_indices():
    x, window = Fed(normal(1, 1, 2)), {"kernel_shape": [2], "strides": [2]}
    check("MaxUnpool", x, Fed(np.array([[[1, 2]]])), **window)
    with pytest.raises(RunError, match="BAD_INDEX"):
        evaluate("MaxUnpool", x, Fed(np.array([[[1, 4]]])), **window)


def test_normalisations():
    x, scale, bias = Fed(normal(2, 4, 3, 5) + 3, (2,)), normal(4), normal(4, seed=1)
    check("BatchNormalization", x, scale, bias, normal(4, seed=2), abs(normal(4, seed=3)))
    check("BatchNormalization", Fed(x.array), *(abs(normal(4, 3, 5, seed=k)) for k in range(4)), spatial=0, opset=7)
    check("InstanceNormalization", x, scale, bias)
    check("GroupNormalization", x, scale, bias, num_groups=2)
    check("LayerNormalization", x, normal(5), normal(5, seed=1), outputs=3)
    check("RMSNormalization", x, normal(5), opset=23)
    check("LpNormalization", x, axis=1, p=1)
    check("LRN", x, size=3, alpha=0.3)


def test_group_normalization_18_has_a_scale_for_each_group():
    x, scale, bias = Fed(normal(2, 4, 3)), normal(2), normal(2, seed=1)
    old = evaluate("GroupNormalization", x, scale, bias, num_groups=2, opset=18)
    np.testing.assert_array_equal(old, evaluate("GroupNormalization", x, scale.repeat(2), bias.repeat(2), num_groups=2))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ba", [(2, 3)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("iij,kl->k", [(3, 3, 2), (4, 5)]),
        ("i,i", [(4,), (4,)]),
    ],
)
def test_einsum(equation, shapes):
    check("Einsum", *(Fed(normal(*shape)) for shape in shapes), equation=equation)


def test_einsum_with_constant_weights_is_a_layer():
    assert count(check("Einsum", normal(2, 5, 4), Fed(normal(3, 4), (0,)), equation="hdc,nc->nhd"), Conv) == 1


def test_einsum_refuses_a_malformed_equation():
    with pytest.raises(CompileError, match="malformed"):
        evaluate("Einsum", Fed(normal(2, 2)), equation="i..j")


def test_det_pivots_and_survives_a_singular_matrix():
    matrices = integers(np.int8, 6, 4, 4, low=-1, high=1).astype(np.float32)
    matrices[0, :, 0] = matrices[1, 0, 0] = 0
    check("Det", Fed(matrices))
