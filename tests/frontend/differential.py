"""Compare traced models with ONNX Runtime, in the NumPy evaluator. It fails on any access out of bounds."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from support import oracle

from onnx2c.frontend.model import trace_model
from onnx2c.ir.evaluate import RunError, run_program
from onnx2c.options import Options
from onnx2c.passes.pipeline import optimize

IR_VERSION = 10


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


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


def node_model(operator, inputs, *, given, symbolic=0, outputs=1, opset=21, **attributes):
    """The first `given` inputs come at run time and the rest are constants. The first `symbolic` have named axes."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    results = [f"y{k}" for k in range(outputs)]
    ports, stored = [], []
    for k, (name, x) in enumerate(zip(names, inputs, strict=True)):
        if name and k < given:
            shape = [f"{name}_{axis}" for axis in range(x.ndim)] if k < symbolic else x.shape
            ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape))
        elif name:
            stored.append(numpy_helper.from_array(x, name))
    node = helper.make_node(operator, names, results, **attributes)
    graph = helper.make_graph([node], "model", ports, [onnx.ValueInfoProto(name=name) for name in results], stored)
    return helper.make_model(graph, ir_version=IR_VERSION, opset_imports=[helper.make_opsetid("", opset)])


def check_node(operator, *inputs, data=1, expected=None, **settings):
    """One node with all inputs constant, with none, and with all but its `data`, of fixed and of variable size."""
    inputs = [x if x is None else np.asarray(x) for x in inputs]
    if expected is None:
        whole = node_model(operator, inputs, given=len(inputs), **settings)
        expected = oracle(whole, [x for x in inputs if x is not None])
    for given, symbolic in dict.fromkeys([(0, 0), (data, 0), (data, data), (len(inputs), 0), (len(inputs), data)]):
        model = node_model(operator, inputs, given=given, symbolic=symbolic, **settings)
        axes = [(f"x{k}_{axis}", n) for k, x in enumerate(inputs[:symbolic]) for axis, n in enumerate(x.shape)]
        bounds = {name: (max(n - 2, 0), n + 2) for name, n in axes}
        run = [x for x in inputs[:given] if x is not None]
        assert_computes(model, [(run, expected)], dim=bounds, default_max=24)
