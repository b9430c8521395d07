"""Check one node, before and after the passes, against ONNX Runtime with its optimisations off."""

from dataclasses import dataclass

import numpy as np
from frontend.evaluation import assert_computes, trace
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


def _model(operator, inputs, shapes, *, opset, outputs=1, domain="", ml_opset=3, **attributes):
    """`shapes` holds those of the model's inputs, by position. The other arrays are initializers."""
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    ports, stored = [], []
    for k, (name, x) in enumerate(zip(names, inputs, strict=True)):
        if k in shapes:
            ports.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shapes[k]))
        elif name:
            stored.append(numpy_helper.from_array(np.asarray(x), name))
    results = [f"y{k}" for k in range(outputs)]
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "model", ports, list(map(helper.make_empty_tensor_value_info, results)), stored)
    opsets = {"": opset, "ai.onnx.ml": ml_opset, "com.microsoft": 1}
    opsets.setdefault(domain, 1)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])


def node_model(operator, inputs, *, given, symbolic=0, opset=21, **settings):
    """The first `given` inputs come at run time and the rest are constants. The first `symbolic` have named axes."""
    shapes = {
        k: [f"x{k}_{axis}" for axis in range(x.ndim)] if k < symbolic else x.shape
        for k, x in enumerate(inputs[:given])
        if x is not None
    }
    return _model(operator, inputs, shapes, opset=opset, **settings)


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


def one_node(operator, inputs, *, opset=22, **settings):
    """The inputs that are `Fed` come at run time, and the rest are constants."""
    shapes = {
        k: [f"n{n}" if axis in x.variable else n for axis, n in enumerate(x.array.shape)]
        for k, x in enumerate(inputs)
        if isinstance(x, Fed)
    }
    return _model(operator, [x.array if isinstance(x, Fed) else x for x in inputs], shapes, opset=opset, **settings)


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
