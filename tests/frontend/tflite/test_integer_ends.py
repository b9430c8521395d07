"""Integer operators at the ends of their types, where an ONNX form may overflow or clamp otherwise than the kernel."""

import numpy as np
import pytest
from frontend.tflite.agreement import assert_close, built, evaluated
from frontend.tflite.test_definitions import CASES, file_of
from tflite_files import Graph, LiteRt

I8, I16, I32, I64, U8, U16, U32 = "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"
COMPARISONS = "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"
BINARY = {
    **dict.fromkeys(["ADD", "MUL"], (I16, I32, I64)),
    "SUB": (I32, I64),
    **dict.fromkeys(["DIV", "SQUARED_DIFFERENCE"], (I32,)),
    "FLOOR_DIV": (I8, I16, I32),
    "FLOOR_MOD": (I8, I16, I32, I64),
    **dict.fromkeys(["MAXIMUM", "MINIMUM"], (I8, U8, I16, I32, I64)),
    **dict.fromkeys(["BITWISE_XOR", "RIGHT_SHIFT"], (I8, U8, I16, U16, I32, U32)),
    **dict.fromkeys(COMPARISONS, (I32, I64)),
}
UNARY = {"ABS": (I32,), "NEG": (I8, I16, I32, I64), "SIGN": (I32,), "ZEROS_LIKE": (I32, I64)}
REDUCTIONS = {
    **dict.fromkeys(["SUM", "MEAN", "REDUCE_PROD", "CUMSUM"], (I32, I64)),
    **dict.fromkeys(["REDUCE_MAX", "REDUCE_MIN"], (I8, U8, I16, I32, I64)),
    **dict.fromkeys(["ARG_MAX", "ARG_MIN"], (I8, U8, I32)),
}
# Between extreme values LiteRT's own error shows: it interpolates in a table, and keeps positions in 10 bits.
COARSE_KERNELS = {"[SOFTMAX-int16": 8, "[RESIZE_BILINEAR": 2}


def each(table):
    return pytest.mark.parametrize(("name", "dtype"), [(name, t) for name, types in table.items() for t in types])


def ends(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    near = [low, low + 1, low // 2, -5, -1, 0, 1, 2, 5, high // 2 + 1, high - 1, high]
    return np.array(sorted({value for value in near if value >= low}), dtype)


def pairs(name, dtype):
    a, b = (x.ravel() for x in np.meshgrid(ends(dtype), ends(dtype)))
    if "DIV" in name or "MOD" in name:  # the kernels refuse a zero, and trap where the quotient has no room
        is_defined = (b != 0) & ~((a == np.iinfo(dtype).min) & (b == -1))
        return [a[is_defined], b[is_defined]]
    return [a, b]


def plain_file(name, inputs, *operands, **options):
    net = Graph(inputs[0].dtype)
    y = net.op(name, *(net.plain_input(*x.shape) for x in inputs), *operands, **options)
    return net.file(y, infers_shapes=False)


def agree(contents, inputs, steps=0):
    got, expected = evaluated(contents, inputs), LiteRt(contents).run(inputs)
    assert_close(got, expected, steps)
    if got[0].itemsize == 8:  # beyond a double's precision
        np.testing.assert_array_equal(got[0], expected[0])


@each(BINARY)
def test_binary(name, dtype):
    inputs = pairs(name, dtype)
    agree(plain_file(name, inputs, dtype="bool" if name in COMPARISONS else dtype), inputs)


@each(UNARY)
def test_unary(name, dtype):
    agree(plain_file(name, [ends(dtype)]), [ends(dtype)])


@each(REDUCTIONS)
def test_reduction(name, dtype):
    inputs = [np.stack(pairs(name, dtype), axis=1)]
    options = {"dtype": I32, "output_type": 2} if name.startswith("ARG") else {}
    agree(plain_file(name, inputs, np.array(1), **options), inputs)


@pytest.mark.parametrize("source", [I8, U8, I16, U16, I32, U32, I64])
def test_casts(source):
    net = Graph(source)
    x = net.plain_input(ends(source).size)
    results = [net.op("CAST", x, dtype=target) for target in (I64, I8, U8, I16, I32, U32, "bool", "float32")]
    agree(net.file(*results), [ends(source)])


@pytest.mark.parametrize(
    ("source", "target"), [(I32, U32), (I32, "float32"), (I32, I8), (U8, I32), (I16, U32), (U32, I16)]
)
def test_bitcast(source, target):
    pieces = max(np.dtype(target).itemsize // np.dtype(source).itemsize, 1)
    inputs = [np.resize(ends(source), (11, pieces))]
    contents = plain_file("BITCAST", inputs, dtype=target)
    (got,), (expected,) = evaluated(contents, inputs), LiteRt(contents).run(inputs)
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


def test_powers():
    inputs = [np.int32([-2, 2, 46340, -1290, 3, 0, -1, 2**31 - 1]), np.int32([31, 30, 2, 3, 19, 0, 2**31 - 1, 1])]
    agree(plain_file("POW", inputs), inputs)


def test_operators_that_litert_lacks_follow_stablehlo():
    a, b = pairs("", I32)
    for name, expected in ("STABLEHLO_AND", a & b), ("STABLEHLO_OR", a | b), ("STABLEHLO_SHIFT_LEFT", a << b):
        assert_close(evaluated(plain_file(name, [a, b]), [a, b]), [expected])


@pytest.mark.parametrize("step", [1, 2, 2**31 - 1, -1, -3, 1 - 2**31])
def test_slices_from_and_to_anywhere(step):
    net, x = Graph(I32), np.arange(5, dtype=I32)
    places = [-(2**31), -6, -5, -1, 0, 4, 5, 2**31 - 1]
    source = net.plain_input(5)
    results = [net.op("STRIDED_SLICE", source, [start], [stop], [step]) for start in places for stop in places]
    got = evaluated(net.file(*results, infers_shapes=False), [x])
    assert_close(got, [x[start:stop:step] for start in places for stop in places])


def test_a_reversed_slice_from_a_run_time_start(tmp_path):
    net, x = Graph(I32), np.arange(5, dtype=I32)
    y = net.op("STRIDED_SLICE", net.plain_input(5), net.plain_input(1), [0], [-1], end_mask=1)
    program = built(net.file(y, infers_shapes=False), tmp_path)
    starts = [-(2**31), -6, -5, 2, 2**31 - 1]
    outcomes = program.run(*([x, [start]] for start in starts))
    assert_close([outcome.outputs[0] for outcome in outcomes], [x[start::-1] for start in starts])


@pytest.mark.parametrize("dtype", [I8, pytest.param(I32, marks=pytest.mark.slow)])
def test_arithmetic_in_c(tmp_path, dtype):
    net, inputs = Graph(dtype), pairs("DIV", dtype)
    a, b = (net.plain_input(x.size) for x in inputs)
    results = [net.op(name, a, b) for name, types in BINARY.items() if dtype in types and name not in COMPARISONS]
    contents = net.file(*results, net.op("NEG", a), infers_shapes=False)
    assert_close(built(contents, tmp_path).outputs(*inputs), LiteRt(contents).run(inputs), 0)


@pytest.mark.parametrize(("dtype", "build", "steps"), [case for case in CASES if case.values[0] in (I8, U8, I16)])
def test_quantized_operator(request, dtype, build, steps):
    steps = next((error for name, error in COARSE_KERNELS.items() if name in request.node.name), steps)
    contents, random = file_of(dtype, build), np.random.default_rng(2)
    inputs = LiteRt(contents).random_inputs(random)
    levels = ends(dtype)[[0, 1, -2, -1]]
    agree(contents, [random.choice(levels, x.shape) if x.dtype == dtype else x for x in inputs], steps)


def test_a_quantized_negation_is_that_of_the_real_numbers():
    """LiteRT's kernel negates the levels, whatever they stand for. Its converter never gives it quantised ones."""
    net, x = Graph(I8), ends(I8)
    y = net.op("NEG", net.input(x.size, span=(-1, 3)), levels=(1 / 64, 63))
    assert_close(evaluated(net.file(y), [x]), [(-1 - x.astype(int)).astype(I8)], 0)


@pytest.mark.parametrize("dtype", [I8, I16])
@pytest.mark.parametrize("name", COMPARISONS)
def test_a_quantized_comparison_is_that_of_the_real_numbers(name, dtype):
    """LiteRT's kernels round both sides to 256ths, or for int16 may compare the levels and ignore their scales."""
    net, (a, b) = Graph(dtype), pairs(name, dtype)
    y = net.op(name, net.input(a.size, span=(-0.25, 0.25)), net.input(b.size, span=(-0.5, 0.5)), dtype="bool")
    expected = getattr(np, name.lower())(a.astype(int), 2 * b.astype(int))
    assert_close(evaluated(net.file(y, infers_shapes=False), [a, b]), [expected])
