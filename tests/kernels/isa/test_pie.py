"""The vector kernels of the ESP32-S3. The board's emulator fails on a misaligned address or a saturated sum."""

from dataclasses import replace

import numpy as np
import pytest
from kernels import random_layers, rig
from kernels import test_counted_attention as counted
from kernels import test_transformers as products

from onnx2c.ir.dtypes import INT8, INT16, INT32
from onnx2c.ir.layers import Conv, Requantization, Window
from onnx2c.kernels.choices import kernels_for
from onnx2c.target.cpu import parse_cpu

SAME = Window(3, before=1)


def check(layers):
    """Each layer must have such a kernel, and one that takes rows at any address."""
    for layer in layers:
        own = [kernel for kernel in kernels_for(layer, parse_cpu("esp32s3")) if kernel.name.startswith("pie")]
        assert any(kernel.alignment.rows == 4 for kernel in own), layer
    return rig.check("esp32s3", layers, only="pie")


def test_awkward_convolutions():
    check(random_layers.convolutions(np.random.default_rng(1), 42))


def test_weights_with_a_zero_point():
    check(random_layers.with_zero_points(np.random.default_rng(8)))


def test_weights_of_four_bits_stay_packed():
    rng = np.random.default_rng(11)
    forms = [(channels, has_zero_point) for channels in (3, 16, 40, 112, 450) for has_zero_point in (False, True)]
    layers = [
        random_layers.pointwise(rng, channels=channels, out_channels=5, weight_bits=4, has_zero_point=has_zero_point)
        for channels, has_zero_point in forms
    ]
    check([*layers, random_layers.conv(rng, weight_bits=4, size=(3, 4), rows=SAME, columns=SAME)])
    own = [kernel for kernel in kernels_for(layers[-1], parse_cpu("esp32s3")) if kernel.name.startswith("pie")]
    assert max(kernel.weight_bytes for kernel in own) < 0.6 * layers[-1].weights.size


def test_each_way_to_hold_a_filter():
    """All of it in registers, or a part; unrolled, or in a loop; with a step that no immediate reaches."""
    rng = np.random.default_rng(2)
    depths = [16 * vectors for vectors in (1, 2, 3, 6, 7, 8, 24, 25, 26, 27, 28, 41)]
    layers = [random_layers.pointwise(rng, channels=depth, out_channels=3, size=(2, 3)) for depth in depths]
    wide = Window(stride=70)
    layers += [random_layers.pointwise(rng, channels=n, out_channels=2, size=(1, 150), columns=wide) for n in (16, 32)]
    check([*layers, random_layers.dense(rng, channels=1100, out_channels=5)])


@pytest.mark.parametrize("make", [random_layers.conv, random_layers.depthwise])
def test_each_way_to_fill_a_strip(make):
    rng = np.random.default_rng(3)
    layers = [make(rng, channels=n, size=(2, 3), rows=SAME, columns=SAME) for n in (2, 12, 16, 48, 147, 300, 320)]
    check([*layers, make(rng, channels=5, size=(41, 1), rows=Window(40), columns=Window())])


def test_groups_and_wider_results():
    rng = np.random.default_rng(5)
    layers = [random_layers.conv(rng, groups=3, channels=3 * n, out_channels=6) for n in (1, 4, 16)]
    makers = random_layers.conv, random_layers.depthwise
    check(layers + [make(rng, result_dtype=dtype) for make in makers for dtype in (INT16, INT32)])


@pytest.mark.parametrize("taps", [31, 32, 70])
def test_no_lane_saturates_under_the_greatest_weights(taps):
    """Some rows of the rig hold only -128, and 32 products of that with itself would saturate a lane."""
    layer = random_layers.depthwise(
        np.random.default_rng(0), channels=3, size=(30, taps), rows=Window(), columns=Window(taps)
    )
    rule = Requantization(np.full(3, 2**19, INT32), 1, 0, -3)
    check([replace(layer, weights=np.full_like(layer.weights, -128), bias=layer.bias * 0, requantization=rule)])


def test_pools_and_sums_of_channels():
    rng = np.random.default_rng(6)
    kinds = random_layers.pool, random_layers.pool, random_layers.channel_sum
    check([kind(rng, channels=channels) for kind in kinds for channels in (1, 3, 8, 16, 21, 36, 48)])


def test_a_row_too_long_for_a_lane_is_summed_in_words():
    rng, cpu = np.random.default_rng(0), parse_cpu("esp32s3")
    longest, longer = (random_layers.channel_sum(rng, channels=1, size=(20, width)) for width in (4095, 4096))
    check([longest])
    assert not [kernel for kernel in kernels_for(longer, cpu) if kernel.name.startswith("pie")]


def test_add_with_multipliers_of_every_width():
    rng = np.random.default_rng(7)
    layers = [random_layers.add(rng, channels=channels) for channels in (1, 3, 4, 7, 16, 32, 33) for _ in range(2)]
    widest = [
        ((2**24 - 2**10, 1), 0),
        ((-(2**23), 2**23 - 2**10), 77),
        ((3, -5), 2**31 - 2**16),
        ((9, 1), 2**16 - 2**31),
    ]
    check(layers + [replace(layers[-1], multipliers=pair, bias=bias, shift=22) for pair, bias in widest])


def test_settings_that_come_from_a_weights_file():
    rng = np.random.default_rng(4)
    layers = [*random_layers.convolutions(rng, 14), *random_layers.with_zero_points(rng), random_layers.add(rng)]
    layers = [replace(layer, bias=layer.bias % 999) if isinstance(layer, Conv) else layer for layer in layers]
    check([replace(layer, is_replaceable=True) for layer in layers])


def test_products_and_attention():
    rng = np.random.default_rng(9)
    layers = [products.matmul(rng, INT8, *sizes) for sizes in products.PRODUCTS]
    layers += [products.attention(rng, INT8, *sizes, bool(number)) for number, sizes in enumerate(products.HEADS)]
    check(layers)


def test_attention_over_a_number_of_keys_that_varies():
    rng, forms = np.random.default_rng(10), ["plain", "diagonal", "flags"]
    check([counted.attention(rng, INT8, INT8, form, sizes) for form in forms for sizes in counted.SIZES])
