"""Change every weight, scale and zero point of each network of the benchmarks, and load it as a weights file."""

import numpy as np
import pytest
from retraining import retrained, wild_contents, with_contents
from support import Built, compiled, oracle

from benchmarks.networks import NETWORKS
from benchmarks.networks.builder import noise_for
from benchmarks.trial import is_near

HEADER_BYTES = 32
WITH_WEIGHTS = [name for name in NETWORKS if name != "forest_f32"]  # The trees are attributes, and stay in the code.


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_WEIGHTS)
def test_the_old_code_runs_the_new_weights(name, tmp_path):
    old = NETWORKS[name].model()
    new = retrained(old)
    options = {"weights_file": True, "dim": "past=3" if name == "decoder_f32" else None}
    built, later = Built(old, tmp_path, **options), compiled(new, **options)
    assert (later.files.source, later.files.header) == (built.compilation.files.source, built.compilation.files.header)
    weights = later.files.others["model.weights"]
    assert weights != built.compilation.files.others["model.weights"]

    inputs = list(noise_for(new, np.random.RandomState(1), {"past": 3}).values())
    built.executable.use_weights(weights)
    for got, expected in zip(built.outputs(*inputs), oracle(new, inputs), strict=True):
        assert is_near(got, expected, new)

    for contents in wild_contents(len(weights) - HEADER_BYTES, np.random.default_rng(0)):
        built.executable.use_weights(with_contents(weights, contents))
        built.run(inputs)  # The sanitizers must find nothing.
