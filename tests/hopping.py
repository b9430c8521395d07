"""Feed a signal to a model hop by hop, and say what it should give."""

import numpy as np

from onnx2c.compiler import optimized_program
from onnx2c.ir.evaluate import run_program
from onnx2c.options import Options


def hops_of(signal, axis, size):
    """The inputs of each run."""
    return [[part] for part in np.split(signal, signal.shape[axis] // size, axis)]


def last(array, axis, count):
    return array.take(range(array.shape[axis] - count, array.shape[axis]), axis)


def at_once(model, inputs, **options):
    """What the model gives when it is compiled without --hop. Integers have the bits that the C has."""
    return run_program(optimized_program(model, Options.parse(**options)), inputs)


def assert_same(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol=1e-4, atol=2e-5)
    else:
        np.testing.assert_array_equal(got, expected)
