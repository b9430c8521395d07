"""Check one node, before and after the passes, against ONNX Runtime with its optimisations off."""

from dataclasses import dataclass

import numpy as np
from differential import trace
from onnx import helper, numpy_helper
from support import oracle

from onnx2c.ir.evaluate import run_program
from onnx2c.ir.layers import Conv
from onnx2c.passes.pipeline import optimize


@dataclass
class Fed:
    """An input of the model; any other array is an initializer. Its `variable` axes may be a little larger."""

    array: np.ndarray
    variable: tuple = ()


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(dtype, *shape, low=None, high=None):
    info = np.iinfo(dtype)
    low, high = info.min if low is None else low, info.max if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def one_node(operator, inputs, *, outputs=1, opset=22, domain="", ml_opset=3, **attributes):
    names = ["" if value is None else f"in{k}" for k, value in enumerate(inputs)]
    ports, stored = [], []
    for name, value in zip(names, inputs, strict=True):
        if isinstance(value, Fed):
            shape = [f"n{n}" if axis in value.variable else n for axis, n in enumerate(value.array.shape)]
            ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.array.dtype), shape))
        elif name:
            stored.append(numpy_helper.from_array(np.asarray(value), name))
    results = [f"out{k}" for k in range(outputs)]
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "g", ports, list(map(helper.make_empty_tensor_value_info, results)), stored)
    opsets = {"": opset, "ai.onnx.ml": ml_opset, "com.microsoft": 1}
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def traced(model, **options):
    names = {dim.dim_param for port in model.graph.input for dim in port.type.tensor_type.shape.dim} - {""}
    return trace(model, dim={name: (1, int(name[1:]) + 3) for name in names}, default_max=64, **options)


def fed(inputs):
    return [value.array for value in inputs if isinstance(value, Fed)]


def evaluate(operator, *inputs, **settings):
    return run_program(traced(one_node(operator, inputs, **settings)), fed(inputs))


def agree(model, arrays, expected, atol, **options):
    program = traced(model, **options)
    _compare(run_program(program, arrays), expected, atol, lsb=0)
    _compare(run_program(optimize(program), arrays), expected, atol, lsb=count(program, Conv))
    return program


def _compare(results, expected, atol, lsb):
    for got, want in zip(results, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype == object:
            assert got.tolist() == want.tolist()
        else:
            np.testing.assert_allclose(
                got.astype(float),
                want.astype(float),
                rtol=1e-4 * (want.dtype.kind == "f"),
                atol=atol + lsb * (want.itemsize == 1),
            )


def check(operator, *inputs, atol=2e-5, cpu="generic", **settings):
    """Gives the program, for a test that also looks at its primitives."""
    model = one_node(operator, inputs, **settings)
    return agree(model, fed(inputs), oracle(model, fed(inputs)), atol, cpu=cpu)


def count(program, kind):
    return sum(isinstance(node, kind) for node in program.graph.walk())
