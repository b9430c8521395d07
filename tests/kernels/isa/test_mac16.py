"""The MAC16 kernels of the ESP32, on QEMU."""

from dataclasses import replace

import numpy as np
import pytest
from kernels import random_layers, rig

from onnx2c.ir.layers import Requantization, Window

SAME = Window(3, before=1)


def check(layers, **how):
    return rig.check("esp32", layers, only="mac16", **how)


@pytest.mark.parametrize(("level", "seed", "number"), [("-O2", 1, 28), ("-Os", 2, 7), ("-O0", 3, 7)])
def test_awkward_layers(level, seed, number):
    names = check(random_layers.convolutions(np.random.default_rng(seed), number), level=level)
    assert "mac16 conv 1x1" in names and len(set(names)) > 2


def test_other_types_and_groups():
    check(random_layers.other_forms(np.random.default_rng(9), 35))


def test_weights_with_a_zero_point():
    layers = [layer for layer in random_layers.with_zero_points(np.random.default_rng(8)) if not layer.is_depthwise]
    for is_replaceable in False, True:
        names = check([replace(layer, is_replaceable=is_replaceable) for layer in layers])
        assert names.count("mac16 conv 1x1") == len(layers) and len(set(names)) > 2


def test_settings_that_come_from_a_weights_file():
    rng = np.random.default_rng(4)
    layers = [*random_layers.convolutions(rng, 10), *random_layers.other_forms(rng, 10)]
    check([replace(layer, bias=layer.bias % 999, is_replaceable=True) for layer in layers])


def test_layers_on_either_side_of_each_limit_of_the_loops():
    rng = np.random.default_rng(2)
    depths = (1, 4, 31, 32, 36, 64, 65, 68, 72, 1028, 4201)
    check(
        [
            *(random_layers.pointwise(rng, channels=depth, out_channels=3, size=(2, 3)) for depth in depths),
            random_layers.pointwise(rng, channels=5, out_channels=4203, size=(1, 3)),
            random_layers.conv(rng, channels=8, out_channels=3, size=(2, 37), rows=SAME, columns=SAME),
        ]
    )


def test_sums_that_need_all_40_bits_of_the_accumulator():
    rng = np.random.default_rng(3)
    bias = np.array([-(2**31) + 2**25, -(2**23) - 1, -1, 2**23, 2**24, 2**31 - 2**25], np.int32)
    layer = random_layers.pointwise(rng, channels=1024, out_channels=len(bias), size=(8, 2))
    rule = Requantization(np.full(len(bias), 2**29, np.int32), 21, 0, 0)
    check(
        [replace(layer, weights=np.full_like(layer.weights, -128), low=-128, high=127, bias=bias, requantization=rule)]
    )
