"""How hard the random tests try. docs/internals/testing.md describes the variables."""

import os

import hypothesis
from hypothesis.internal.conjecture import providers

FACTOR = int(os.environ.get("ONNX2C_TEST_EFFORT", "1"))

# Hypothesis also draws the literals of every module imported so far, so its examples would depend on the tests' order.
providers._get_local_constants = lambda: providers._local_constants


def examples(count):
    """Run a Hypothesis test on the same `count` examples every time, or on more if asked."""
    settings = hypothesis.settings(
        max_examples=count * FACTOR, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    return lambda test: hypothesis.seed(int(os.environ.get("ONNX2C_TEST_SEED", "0")))(settings(test))
