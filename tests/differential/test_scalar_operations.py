"""Every scalar operation and cast on the worst values: C has no undefined behaviour, and agrees with the evaluator."""

import itertools

import numpy as np
import onnx
import pytest
from differential.effort import FACTOR
from differential.worst_values import same, worst
from support import SANITIZERS, WARNINGS

from onnx2c.codegen.files import generate
from onnx2c.compiler import Compilation
from onnx2c.ir import algebra
from onnx2c.ir.dtypes import BOOL, DOUBLE, FLOAT, INT32, INT64, bits, is_float, is_integer, is_narrow_float, limits
from onnx2c.ir.evaluate import run_program
from onnx2c.ir.nodes import Graph, Map, Origin
from onnx2c.ir.program import Input, Program
from onnx2c.ir.views import new_view
from onnx2c.options import Options
from onnx2c.planner.search import Planner
from onnx2c.target.cpu import parse_cpu
from onnx2c.verify.executable import Executable, Request

EVERY_TYPE = map(onnx.helper.tensor_dtype_to_np_dtype, sorted(onnx.helper.get_all_tensor_dtypes()))
TYPES = [dtype for dtype in EVERY_TYPE if dtype == BOOL or is_float(dtype) or is_integer(dtype)]
NARROW_FLOATS = list(filter(is_narrow_float, TYPES))
MACHINES = ["host", *["cortex-m0plus", "cortex-m4", "cortex-m55"] * (FACTOR > 1)]

ORDER = ["min", "max", "eq", "lt", "le"]
ARITHMETIC = ["add", "sub", "mul", "div", "rem", "pow"]
BITWISE = ["and", "or", "xor"]
ELEMENTARY = ["sigmoid", "erf", "exp", "expm1", "log", "log1p"]
ELEMENTARY += [f"{a}{name}{h}" for a in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")]


def codes(dtype):
    return np.arange(2 ** bits(dtype)).astype(f"u{dtype.itemsize}").view(dtype)


def assert_agrees(folder, machine, inputs, functions, inexact=()):
    """`functions` maps names to functions of one element of each input."""
    ports = [Input(f"x{k}", new_view(x.dtype, x.shape), x.shape) for k, x in enumerate(inputs)]

    def node(function):
        return Map.of(inputs[0].shape, lambda i: function(*(algebra.load(p.view.buffer, i) for p in ports)), Origin())

    nodes = tuple(map(node, functions.values()))
    program = Program(Graph(nodes, tuple(n.result for n in nodes)), tuple(ports), tuple(functions), {}, (), 32)
    plan = next(Planner(program, Options()).plans())
    files = generate(plan, "model", Options())
    cpu, flags = (None, [*SANITIZERS, "-O0"]) if machine == "host" else (parse_cpu(machine), ["-O2"])
    executable = Executable(Compilation(plan, files, files.manifest), folder, cpu, [*WARNINGS, *flags], "gcc")
    (outcome,) = executable.run([Request(inputs)])
    faults = []
    for name, got, want in zip(functions, outcome.outputs, run_program(program, inputs), strict=True):
        if len(wrong := np.flatnonzero(~same(got, want, is_exact=name.split()[0] not in inexact))):
            faults.append(f"{name} of {[x[wrong[0]] for x in inputs]} is {got[wrong[0]]}, not {want[wrong[0]]}")
    assert not faults, "\n".join(faults)


def operations(names, arity):
    return {name: lambda *x, name=name: algebra.apply(name, *x[:arity]) for name in names}


def casts(targets):
    return {f"cast to {target}": lambda x, target=target: algebra.cast(x, target) for target in targets}


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "dtype", [t for t in TYPES if bits(t) >= 8 and not (t in NARROW_FLOATS and bits(t) == 8)], ids=str
)
def test_operations(tmp_path, machine, dtype):
    values = worst(dtype)
    if machine != "host" and dtype in (FLOAT, DOUBLE):
        # Newlib's pow(-1, NaN) is 1, and its cosf and libgcc's sum of doubles lose bits near 2**63.
        values = values[(values != -1) & ~np.isin(abs(values), [2.0**63, 2.0**64])]
    if dtype == BOOL:
        binary, unary = [*ORDER, *BITWISE], ["not"]
    elif is_integer(dtype):
        binary, unary = [*ORDER, *ARITHMETIC, *BITWISE, "shl", "shr"], ["neg", "abs", "not"]
    else:
        binary, unary = [*ORDER, *ARITHMETIC], ["neg", "abs", "floor", "ceil", "rint", "sqrt", *ELEMENTARY]
    functions = operations(binary, 2) | operations(unary, 1)
    # Constants take other paths through the printer, and draw other warnings.
    constants = values[[0, -1, len(values) // 3]] if FACTOR == 1 else values[::3]
    for name, value in itertools.product(binary if FACTOR > 1 or dtype in (INT32, FLOAT) else [], constants):
        constant = algebra.const(value, dtype)
        functions[f"{name} by {value}"] = lambda x, _, name=name, c=constant: algebra.apply(name, x, c)
    for name in ["add", "mul", "min", "max"] if dtype != BOOL else []:
        functions[f"{name} thrice"] = lambda x, _, name=name: algebra.reduce_over(name, [3], lambda _: x)
    pairs = [np.repeat(values, len(values)), np.tile(values, len(values))]
    # Which of two zeros is the greater is left open, as it is in NumPy.
    inexact = [*ELEMENTARY, "pow", "min", "max"] if is_float(dtype) else []
    assert_agrees(tmp_path, machine, pairs, functions, inexact)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_casts(tmp_path, machine, dtype):
    is_everywhere = FACTOR > 1 or dtype in (FLOAT, DOUBLE, INT64)
    functions = casts(TYPES if is_everywhere else [FLOAT, BOOL, INT64, np.dtype(np.uint8), np.dtype(np.float16)])
    for other in (t for t in TYPES if bits(t) == bits(dtype) and BOOL not in (t, dtype) and is_everywhere):
        functions[f"bitcast to {other}"] = lambda x, other=other: algebra.bitcast(x, other)
    values = codes(dtype) if dtype in NARROW_FLOATS else worst(dtype)
    for part in np.array_split(values, 4 if machine != "host" and len(values) > 256 else 1):
        assert_agrees(tmp_path, machine, [part], functions)


@pytest.mark.parametrize("source", [FLOAT, DOUBLE], ids=str)
def test_narrow_floats_round_at_every_tie(tmp_path, source):
    with np.errstate(all="ignore"):
        grids = [np.unique(codes(dtype).astype(DOUBLE)) for dtype in NARROW_FLOATS]
        ties = np.concatenate([grid[:-1] / 2 + grid[1:] / 2 for grid in grids]).astype(source)
        values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    assert_agrees(tmp_path, "host", [values], casts(NARROW_FLOATS))


@pytest.mark.parametrize("machine", MACHINES)
def test_quantizing(tmp_path, machine):
    values, functions = worst(FLOAT), {}
    for dtype in (t for t in TYPES if is_integer(t) and (bits(t) < 32 or t == INT32)):
        for zero in (algebra.const(end, dtype) for end in limits(dtype)):
            name = f"{dtype} about {zero.value}"
            functions[f"to {name}"] = lambda x, scale, zero=zero: algebra.quantize(x, scale, zero)
            functions[f"from {name}"] = lambda x, scale, z=zero: algebra.dequantize(algebra.cast(x, z.dtype), scale, z)
    assert_agrees(tmp_path, machine, [np.repeat(values, len(values)), np.tile(values, len(values))], functions)


def test_operations_on_an_index_have_the_width_of_their_type(tmp_path):
    def on_index(name, number):
        return lambda x: algebra.apply(name, algebra.lift(x.offset - 2), number)

    names = [*ARITHMETIC, *ORDER, *BITWISE, "shl", "shr"]
    functions = {f"{name} {n}": on_index(name, n) for name in names for n in (40, 2**31 - 1, 2**62, -(2**63))}
    assert_agrees(tmp_path, "host", [np.zeros(6, INT64)], functions)
