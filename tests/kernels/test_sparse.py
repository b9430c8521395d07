"""The kernels for matrices that are mostly zero, on QEMU."""

import dataclasses

import numpy as np
import pytest
from kernels import random_layers, rig

from onnx2c.ir.dtypes import FLOAT, INT8
from onnx2c.ir.layers import Window
from onnx2c.kernels.choices import kernels_for
from onnx2c.target.cpu import parse_cpu


def thinned(rng, layer, is_banded):
    """Some filters are left with no weight at all."""
    filters, inputs = np.ogrid[: layer.out_channels, : layer.channels]
    is_near = abs(inputs / (layer.channels - 1) - filters / (layer.out_channels - 1)) < 0.12
    is_kept = (is_near if is_banded else rng.random(is_near.shape) < 0.2) & (filters != 1)
    return dataclasses.replace(layer, weights=layer.weights * is_kept[:, None, None])


@pytest.mark.parametrize("cpu", ["cortex-m0", "cortex-m4", "cortex-m55"])
def test_results_and_stack(cpu):
    rng, layers = np.random.default_rng(5), []
    for dtype, channels, stride in (FLOAT, 5, 1), (FLOAT, 257, 2), (INT8, 33, 1):
        shape = {"channels": channels, "out_channels": 7, "size": (2, 3), "columns": Window(stride=stride)}
        layer = random_layers.pointwise(rng, dtype=dtype, has_zero_point=True, **shape)
        layers += [thinned(rng, layer, is_banded) for is_banded in (False, True)]
    levels = np.rint(layers[2].weights * 20).astype(INT8)
    layers.append(dataclasses.replace(layers[2], weights=levels, scales=rng.random(7).astype(FLOAT)))
    layers.append(dataclasses.replace(layers[0], weights=layers[0].weights * 0))
    names = rig.check(cpu, layers, only=("sparse", "helium sparse"))
    assert len(names) == 2 * len(layers)


def test_a_full_matrix_has_none():
    layer = random_layers.dense(np.random.default_rng(0), dtype=FLOAT, channels=16)
    assert not [kernel for kernel in kernels_for(layer, parse_cpu("cortex-m4")) if "sparse" in kernel.name]
