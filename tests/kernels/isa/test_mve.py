"""Helium kernels for shapes that the random layers seldom draw."""

import numpy as np
from kernels import random_layers, rig


def test_depthwise_windows_of_one_column_join_their_pixels():
    layers = random_layers.narrow_depthwise(np.random.default_rng(0))
    names = rig.check("cortex-m55", layers, only="helium depthwise narrow")
    assert len(names) == len(layers) - 1, "only the one with a stride along its row has no such kernel"
