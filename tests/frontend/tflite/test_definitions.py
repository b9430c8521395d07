"""Each operator of a .tflite file against LiteRT's reference kernel, in each type that the kernel takes."""

import re

import numpy as np
import pytest
from frontend.tflite.agreement import assert_close, check, check_runs, evaluated
from tflite_files import RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Graph, LiteRt, conv, dense, detector

F, I8, U8, I16 = ALL = "float32", "int8", "uint8", "int16"
SIGNED = F, I8, I16
CASES = []
ROUNDS = re.compile(
    r"(?!RESHAPE|EXPAND|SQUEEZE|TRANSPOSE$|REVERSE|.*PAD|.*_TO_|.*PACK|SPLIT|.*SLICE|GATHER|SELECT|MAX)"
)


def case(name, dtypes, build, steps16=1):
    """`steps16` is the error of the kernel for int16, where it interpolates in a table or keeps few bits."""
    steps = {I16: steps16, I8: 1, U8: 1} if ROUNDS.match(name) else {}
    CASES.extend(pytest.param(t, build, steps.get(t, 0), id=f"{name}-{t}") for t in dtypes)


def unary(name, dtypes, source=(-3, 4), steps16=1, **options):
    def build(net):
        x = net.input(4, 8, 9, span=source)
        return net.op(name, net.op("ABS", x) if source[0] >= 0 and net.dtype == F else x, **options)

    case(name, dtypes, build, steps16)


def binary(name, dtypes, steps16=1, **options):
    case(name, dtypes, lambda n: n.op(name, n.input(2, 5, 6), n.input(5, 1, span=(-2, 2)), **options), steps16)


def moving(name, dtypes, shape, *operands, label="", **options):
    case(name + label, dtypes, lambda n: n.op(name, n.input(*shape), *operands, **options))


for name in "CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIN", "SQUARE", "ZEROS_LIKE":
    unary(name, [F])
unary("ABS", SIGNED, span=(0, 3))
unary("ELU", [F, I8], span=(-1, 4))
unary("EXP", SIGNED, span=(0, 60), steps16=4)
unary("HARD_SWISH", [F, I8, U8], span=(-1, 4))
unary("LEAKY_RELU", ALL, span=(-1, 4), alpha=0.3)
unary("LOG", [F, I8], (0, 4), span=(-5, 2))
unary("LOGISTIC", ALL, span=(0, 1))
unary("RELU", ALL, span=(-1, 3))
unary("RELU6", ALL, (-3, 9), span=(-1, 8))
unary("RSQRT", [F, I8], (0, 4), span=(0, 5))
unary("SQRT", [F], (0, 4))
unary("TANH", ALL, span=(-1, 1), steps16=2)
unary("SOFTMAX", ALL, span=(0, 1), beta=0.7)
unary("L2_NORMALIZATION", [F, I8, U8], span=(-1, 1))
case("SOFTMAX-to-int16", [I8], lambda n: n.op("SOFTMAX", n.input(3, 7), dtype=I16, levels=(2**-16, -32768), beta=1.0))
case("LOG_SOFTMAX", [F, I8], lambda n: n.op("LOG_SOFTMAX", n.input(3, 7), span=(-255 / 16, 1 / 16)))

binary("ADD", [*ALL, "int32"], span=(-5, 6), fused_activation_function=RELU)
binary("SUB", [*ALL, "int32"], span=(-5, 6), fused_activation_function=RELU_N1_TO_1)
binary("MUL", [*ALL, "int32"], span=(-8, 8), fused_activation_function=RELU6)
binary("SQUARED_DIFFERENCE", [F, I8, "int32"], span=(0, 30))
case("DIV", [F, I8, U8], lambda n: n.op("DIV", n.input(4, 5), n.noise(5, span=(-0.01, 3)), span=(-9, 9)))
case("PRELU", [F, I8, U8], lambda n: n.op("PRELU", n.input(1, 4, 5, 3), n.noise(1, 1, 3), span=(-5, 5)))
case("ADD_N", [F, "int32"], lambda n: n.op("ADD_N", *(n.input(3, 4) for _ in range(3))))
case("SELECT_V2", SIGNED, lambda n: n.op("SELECT_V2", n.input(4, 1, dtype="bool"), n.input(4, 5), n.input(5)))
for name in "MAXIMUM", "MINIMUM":
    case(name, ALL, lambda n, name=name: n.op(name, n.input(4, 5), n.input(5)))
for name in "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL":
    binary(name, [F, I8, U8, "int32"], dtype="bool")
for name in "LOGICAL_AND", "LOGICAL_OR":
    binary(name, ["bool"])
unary("LOGICAL_NOT", ["bool"])
for name in "FLOOR_DIV", "FLOOR_MOD":
    case(
        name,
        [F, "int32"],
        lambda n, name=name: n.op(
            name,
            n.op("SUB", n.input(9, 4), n.constant(np.arange(9)[:, None], n.dtype)),
            n.constant([2, -3, 5, -1], n.dtype),
        ),
    )
for target in "int32", "bool", I8:
    case(f"CAST-{target}", [F], lambda n, target=target: n.op("CAST", n.input(20), dtype=target))
case("CAST", [I8, "int32", "bool"], lambda n: n.op("CAST", n.input(20), dtype=F))
case("DEQUANTIZE", [I8, U8, I16], lambda n: n.op("DEQUANTIZE", n.input(30), dtype=F))
for target in I8, U8, I16:
    case(f"QUANTIZE-{target}", [F, I8], lambda n, t=target: n.op("QUANTIZE", n.input(30), dtype=t, span=(-2, 3)))
case("QUANTIZE-int32", [I16], lambda n: n.op("QUANTIZE", n.input(30), dtype="int32", levels=(2**-15, 0)))


def depthwise(net, multiplier, dtype=None, **options):
    x, weights = net.input(1, 7, 8, 3), net.weights(1, 3, 2, 3 * multiplier, axis=3, dtype=dtype)
    options = {"stride_h": 1, "stride_w": 1, "depth_multiplier": multiplier, "span": (-4, 5)} | options
    return net.op("DEPTHWISE_CONV_2D", x, weights, net.bias(3 * multiplier, x, weights), **options)


def transposed(net, taps, stride, shape, **options):
    x, weights = net.input(1, 3, 4, 2), net.weights(3, *taps, 2, axis=0)
    inputs = [1, *shape, 3], weights, x, net.bias(3, x, weights)
    return net.op("TRANSPOSE_CONV", *inputs, stride_h=stride, stride_w=stride, span=(-4, 5), **options)


case(
    "CONV_2D",
    ALL,
    lambda n: conv(n, n.input(2, 8, 7, 3), 3, 5, stride_h=2, stride_w=3, fused_activation_function=RELU6),
)
case(
    "CONV_2D-dilated",
    ALL,
    lambda n: conv(n, n.input(1, 8, 9, 3), 3, 4, (2, 3), dilation_h_factor=3, dilation_w_factor=2),
)
case("CONV_2D-grouped", [F, I8], lambda n: conv(n, n.input(1, 5, 5, 4), 2, 6, padding=VALID))
case("CONV_2D-int4", [I8], lambda n: conv(n, n.input(1, 5, 5, 3), 3, 5, dtype="INT4"))
case("DEPTHWISE_CONV_2D", ALL, lambda n: depthwise(n, 1, stride_h=2, stride_w=2, fused_activation_function=RELU))
case("DEPTHWISE_CONV_2D-multiplier", ALL, lambda n: depthwise(n, 2, padding=VALID, dilation_w_factor=2))
case("DEPTHWISE_CONV_2D-int4", [I8], lambda n: depthwise(n, 1, "INT4"))
case("TRANSPOSE_CONV", ALL, lambda n: transposed(n, (3, 4), 2, (6, 8), fused_activation_function=RELU))
case("TRANSPOSE_CONV-odd", [F, I8], lambda n: transposed(n, (3, 5), 2, (5, 7)))
case("TRANSPOSE_CONV-valid", [F, I8], lambda n: transposed(n, (3, 2), 2, (8, 8), padding=VALID))
case("TRANSPOSE_CONV-gaps", [F, I8], lambda n: transposed(n, (1, 2), 3, (9, 12)))
case("FULLY_CONNECTED", ALL, lambda n: dense(n, n.input(2, 3, 4), 12, 5, fused_activation_function=RELU))
case("FULLY_CONNECTED-rows", SIGNED, lambda n: dense(n, n.input(2, 3, 4), 4, 5, axis=0, keep_num_dims=True))
case("FULLY_CONNECTED-int4", [I8], lambda n: dense(n, n.input(1, 7), 7, 5, "INT4", axis=0))
case("FULLY_CONNECTED-no-bias", [F, I8], lambda n: n.op("FULLY_CONNECTED", n.input(1, 7), n.weights(3, 7), None))
case(
    "FULLY_CONNECTED-float16",
    [F],
    lambda n: n.op("FULLY_CONNECTED", n.input(1, 7), n.op("DEQUANTIZE", n.weights(3, 7, dtype="float16")), None),
)
case("BATCH_MATMUL", SIGNED, lambda n: n.op("BATCH_MATMUL", n.input(2, 1, 3, 4), n.input(3, 4, 5), span=(-30, 40)))
case(
    "BATCH_MATMUL-adjoint",
    SIGNED,
    lambda n: n.op("BATCH_MATMUL", n.input(2, 4, 3), n.noise(5, 4), span=(-20, 20), adj_x=True, adj_y=True),
)
for padding in SAME, VALID:
    window = {"filter_height": 3, "filter_width": 2, "stride_h": 2, "stride_w": 1 + padding, "padding": padding}
    moving("AVERAGE_POOL_2D", ALL, (1, 6, 7, 3), label=str(padding), fused_activation_function=RELU, **window)
    moving("MAX_POOL_2D", ALL, (1, 6, 7, 3), label=str(padding), fused_activation_function=RELU_N1_TO_1, **window)
    moving("L2_POOL_2D", [F], (1, 6, 7, 3), label=str(padding), **window)
for mode in "", "align_corners", "half_pixel_centers":
    for size in [12, 8], [9, 3], [1, 14]:
        options = {"label": f"-{mode}-{size}", **({mode: True} if mode else {})}
        moving("RESIZE_BILINEAR", [F, I8], (1, 6, 4, 2), size, **options)
        moving("RESIZE_NEAREST_NEIGHBOR", [I8], (1, 6, 4, 2), size, **options)

moving("MEAN", ALL, (1, 5, 6, 3), [1, 2], keep_dims=True, span=(-1, 2))
moving("MEAN", ALL, (2, 5, 6), [-1, 2], label="-last", span=(-2, 3))
moving("SUM", SIGNED, (2, 5, 6), [0, 2], span=(-20, 30))
moving("REDUCE_MAX", SIGNED, (2, 5, 6), [1], keep_dims=True)
moving("REDUCE_MIN", SIGNED, (2, 5, 6), np.array(-1))
moving("REDUCE_ALL", ["bool"], (9, 2), [1])
moving("ARG_MAX", [F, I8, U8], (4, 30), np.array(-1), dtype="int32", output_type=2)
moving("ARG_MIN", [F, I8], (30, 4), [0], dtype="int64", output_type=4)
moving("CUMSUM", [F, "int32"], (3, 5), np.array(-1), exclusive=True, reverse=True)

moving("RESHAPE", [F, I8], (2, 3, 4), [4, -1])
moving("RESHAPE", [I8], (2, 3, 4), label="-option", new_shape=[-1, 2])
moving("EXPAND_DIMS", [I8], (2, 3), np.array(-2))
moving("SQUEEZE", [I8], (1, 3, 1, 2), squeeze_dims=[-2])
moving("SQUEEZE", [I8], (1, 3, 1, 2), label="-all")
moving("TRANSPOSE", [F, I8], (2, 3, 4), [2, 0, 1])
moving("REVERSE_V2", [F, I16], (2, 3, 4), [1])
moving("PAD", ALL, (1, 3, 4, 2), [[0, 0], [1, 2], [0, 1], [2, 0]])
case("PADV2", [F, I8], lambda n: n.op("PADV2", n.input(3, 4), [[1, 0], [2, 1]], n.noise(span=(-3, 4))))
for mode in 0, 1:
    moving("MIRROR_PAD", [F, I8], (3, 4, 2), [[2, 0], [1, 3], [0, 1]], label=str(mode), mode=mode)
moving("DEPTH_TO_SPACE", [F, I8], (1, 2, 3, 8), block_size=2)
moving("SPACE_TO_DEPTH", [F, I8], (1, 4, 6, 3), block_size=2)
moving("SPACE_TO_BATCH_ND", [F, I8], (2, 5, 4, 3), [2, 3], [[1, 0], [1, 1]])
moving("SPACE_TO_BATCH_ND", [I8], (1, 7, 3), [4], [[1, 0]], label="-1d")
moving("BATCH_TO_SPACE_ND", [F, I8], (12, 3, 2, 3), [2, 3], [[1, 0], [1, 2]])
moving("BATCH_TO_SPACE_ND", [I8], (4, 3, 2), [4], [[0, 1]], label="-1d")
moving("SHAPE", [I8], (2, 3), dtype="int32", out_type=2)
moving("BROADCAST_TO", [F, I8], (3, 1), [2, 3, 4])
moving("UNPACK", [F, I8], (2, 3, 4), axis=-2, num=3, count=3)
moving("SPLIT_V", [F, I8], (2, 7), [2, -1, 1], np.array(-1), num_splits=3, count=3)
case("SPLIT", [F, I8], lambda n: n.op("SPLIT", np.array(1), n.input(2, 6, 2), num_splits=3, count=3))
case("PACK", [F, I8], lambda n: n.op("PACK", n.input(2, 3), n.input(2, 3), axis=-1, values_count=2))
case("CONCATENATION", ALL, lambda n: n.op("CONCATENATION", n.input(2, 3), n.input(2, 1), axis=-1))
case("CONCATENATION-rescaled", [U8], lambda n: n.op("CONCATENATION", n.input(2, 3), n.input(1, 3, span=(0, 1))))
case("FILL", [F, I8], lambda n: n.op("FILL", [2, 3], n.input()))
case("BROADCAST_ARGS", ["int32"], lambda n: n.op("BROADCAST_ARGS", n.op("SHAPE", n.input(3, 1), out_type=2), [2, 1, 4]))

moving("SLICE", [F, I8], (3, 4, 5), [1, 0, 2], [2, -1, -1])
case("SLICE-at-run-time", [I8], lambda n: n.op("SLICE", n.input(4, 5), n.input(2, dtype="int32"), [2, 3]))
for label, (begin, end, strides, options) in {
    "": ([1, 0, -4], [3, 9, -1], [1, 2, 2], {}),
    "-back": ([-1, 2, 0], [0, 0, 0], [-1, -1, -2], {"begin_mask": 4, "end_mask": 6}),
    "-shrink": ([-1, 0, 2], [0, 0, 3], [1, 1, 1], {"shrink_axis_mask": 5, "begin_mask": 2, "end_mask": 2}),
    "-ellipsis": ([0, 0, 1], [0, 0, 3], [1, 1, 1], {"new_axis_mask": 1, "ellipsis_mask": 2}),
    "-offset": ([1, 1, 0], [2, 2, 3], [1, 1, 2], {"offset": True}),
}.items():
    moving("STRIDED_SLICE", [I8], (3, 4, 5), begin, end, strides, label=label, **options)
case("GATHER", [F, I8], lambda n: n.op("GATHER", n.input(2, 3, 4), n.input(2, 5, dtype="int32"), axis=-2))
case(
    "GATHER-batch",
    [I8],
    lambda n: n.op("GATHER", n.input(2, 4, 3, 2), n.input(2, 5, 6, dtype="int32"), axis=2, batch_dims=1),
)
case("GATHER_ND", [F, I8], lambda n: n.op("GATHER_ND", n.input(3, 4, 2), n.input(5, 2, dtype="int32")))
case("EMBEDDING_LOOKUP", [F, I8], lambda n: n.op("EMBEDDING_LOOKUP", n.input(5, dtype="int32"), n.noise(3, 4)))
for axis in None, 0:
    case(
        f"EMBEDDING_LOOKUP-to-float-{axis}",
        [I8],
        lambda n, axis=axis: n.op("EMBEDDING_LOOKUP", n.input(5, dtype="int32"), n.weights(3, 4, axis=axis), dtype=F),
    )
case(
    "DYNAMIC_UPDATE_SLICE",
    [F, I8],
    lambda n: n.op("DYNAMIC_UPDATE_SLICE", n.input(2, 5, 3), n.input(2, 2, 2), n.input(3, dtype="int32")),
)


def file_of(dtype, build):
    net = Graph(dtype)
    outputs = build(net)
    return net.file(*(outputs if isinstance(outputs, list) else [outputs]))


@pytest.mark.parametrize(("dtype", "build", "steps"), CASES)
def test_operator(dtype, build, steps):
    check(file_of(dtype, build), steps)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "build", "steps"), [case for case in CASES if case.values[0] == I8])
def test_operator_in_c(tmp_path, dtype, build, steps):
    check_runs(file_of(dtype, build), tmp_path, 3, steps)


@pytest.mark.parametrize("dtype", [F, U8])
@pytest.mark.parametrize("threshold", [0.5, 3.5, 9.0])
@pytest.mark.parametrize(
    "options", [{}, {"max_classes_per_detection": 2}, {"use_regular_nms": True, "detections_per_class": 5}], ids=str
)
def test_detection(dtype, threshold, options):
    contents = detector(dtype, nms_score_threshold=threshold, **options)
    inputs = LiteRt(contents).random_inputs(np.random.default_rng(1))
    expected = LiteRt(contents).run(inputs)
    for rows in expected[:3]:  # LiteRT leaves the rest unwritten
        rows[:, int(expected[3].item()) * options.get("max_classes_per_detection", 1) :] = 0
    assert_close(evaluated(contents, inputs), expected)


def test_detection_in_c(tmp_path):
    check_runs(detector(U8, nms_score_threshold=2.5, use_regular_nms=True), tmp_path, 3)


def test_a_layer_normalisation_needs_no_float(tmp_path):
    """As the converter spells Keras's out."""
    net = Graph(I8)
    x = net.input(1, 5, 16)
    mean = net.op("MEAN", x, [-1], keep_dims=True, span=(-1, 2))
    variance = net.op("MEAN", net.op("SQUARED_DIFFERENCE", x, mean, span=(0, 20)), [-1], keep_dims=True, span=(0, 8))
    y = net.op("MUL", net.op("SUB", x, mean, span=(-5, 5)), net.op("RSQRT", variance, span=(0, 1)), span=(-3, 3))
    assert not check_runs(net.file(y), tmp_path, 3, steps=2).manifest["uses_float"]
