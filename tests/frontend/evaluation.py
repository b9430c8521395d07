"""Compare traced models with ONNX Runtime, in the NumPy evaluator. It fails on any access out of bounds."""

import numpy as np
import pytest
from support import oracle

from onnx2c.frontend.trace.model import trace_model
from onnx2c.ir.evaluate import RunError, run_program
from onnx2c.options import Options
from onnx2c.passes.pipeline import optimize


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    info = np.iinfo(dtype)
    low, high = info.min if low is None else low, info.max if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def ints(*values):
    return np.array(values, np.int64)


def trace(model, **options):
    return trace_model(model, Options.parse(**options))


def assert_computes(model, cases, **options):
    """Each case is inputs and their outputs. One program must give them all, before the passes and after."""
    traced = trace(model, **options)
    for program in (traced, optimize(traced)):
        for inputs, outputs in cases:
            assert_same(run_program(program, inputs), outputs)


def assert_same(results, expected):
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=2e-3 if got.dtype == np.float16 else 1e-4, atol=1e-6)
        else:
            np.testing.assert_array_equal(got, want)


def assert_matches(model, *runs, **options):
    assert_computes(model, [(inputs, oracle(model, inputs)) for inputs in runs], **options)


def status_of(model, inputs, **options):
    with pytest.raises(RunError) as failure:
        run_program(optimize(trace(model, **options)), inputs)
    return failure.value.status.name
