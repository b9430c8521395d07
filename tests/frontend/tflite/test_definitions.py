"""Each operator of a .tflite file against LiteRT's reference kernel, in each type that the kernel takes."""

import re

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType
from frontend.tflite.agreement import assert_close, check, check_runs, evaluated
from tflite_files import OPTIMIZED, RELU, RELU6, RELU_N1_TO_1, SAME, VALID, Graph, LiteRt, conv, dense, detector

F, I8, U8, I16 = ALL = "float32", "int8", "uint8", "int16"
SIGNED = F, I8, I16
CASES = []
ROUNDS = re.compile(
    r"(?!RESHAPE|EXPAND|SQUEEZE|TRANSPOSE$|REVERSE|.*PAD|.*_TO_|.*PACK|SPLIT|.*SLICE|GATHER|SELECT|MAX|TILE|TOPK)"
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


for name in "CEIL", "COS", "FLOOR", "NEG", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE":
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
unary("RELU_N1_TO_1", [F, I8, U8], span=(-1, 2))
unary("RELU_0_TO_1", [F, I8, U8], span=(-1, 2))
for approximate in False, True:
    case(f"GELU-{approximate}", ALL, lambda n, a=approximate: n.op("GELU", n.input(99), span=(-1, 4), approximate=a), 2)
unary("FAKE_QUANT", [F], min=-1.3, max=2.9, num_bits=5)
unary("BUCKETIZE", [F, "int32", "int64"], dtype="int32", boundaries=[-1.5, 0.0, 1.0, 2.5])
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
for shape in (4, 4), (4,), ():
    case(
        f"SELECT-{shape}",
        [*ALL, "int32"],
        lambda n, shape=shape: n.op("SELECT", n.input(*shape, dtype="bool"), n.input(4, 4), n.input(4, 4)),
    )
binary("POW", [F, "int32"])
case("ATAN2", [F], lambda n: n.op("ATAN2", n.input(40), n.input(40)))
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
moving("REDUCE_ANY", ["bool"], (9, 2), [1], keep_dims=True)
moving("REDUCE_PROD", [F, I8, "int32"], (9, 2), [1], span=(-12, 16))
moving("ARG_MAX", [F, I8, U8, "bool"], (4, 30), np.array(-1), dtype="int32", output_type=2)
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
moving("TILE", [*ALL, "int32", "bool"], (2, 1, 3), [1, 3, 2])
moving("RANK", [I8], (2, 3), dtype="int32")
moving("MATRIX_DIAG", [F, "int32"], (2, 3))
for shape in (3, 4), (4, 3):
    case(
        f"MATRIX_SET_DIAG-{shape}",
        [F, I8],
        lambda n, shape=shape: n.op("MATRIX_SET_DIAG", n.input(2, *shape), n.input(2, 3)),
    )
moving("REVERSE_SEQUENCE", [F, U8, I16], (2, 3, 4), [4, 0, 2], seq_dim=2, batch_dim=1)
case("RANGE", [F, "int32", "int64"], lambda n: n.op("RANGE", *(n.constant(k, n.dtype) for k in (9, -2, -3))))
for axis in -1, 0, 1:
    case(
        f"ONE_HOT-{axis}",
        [F, "int32", "bool"],
        lambda n, axis=axis: n.op("ONE_HOT", [[0, -1, 2], [4, 3, -4]], np.array(4), n.input(), n.input(), axis=axis),
    )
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
case(
    "STRIDED_SLICE-offset-at-run-time",
    [I8],
    lambda n: n.op("STRIDED_SLICE", n.input(9), n.input(1, dtype="int32"), [5], [2], offset=True),
)
for label, (begin, end, strides, options) in {
    "": ([1, 0, -4], [3, 9, -1], [1, 2, 2], {}),
    "-back": ([-1, 2, 0], [0, 0, 0], [-1, -1, -2], {"begin_mask": 4, "end_mask": 6}),
    "-shrink": ([-1, 0, 2], [0, 0, 3], [1, 1, 1], {"shrink_axis_mask": 5, "begin_mask": 2, "end_mask": 2}),
    "-ellipsis": ([0, 0, 1], [0, 0, 3], [1, 1, 1], {"new_axis_mask": 1, "ellipsis_mask": 2}),
    "-back-from-outside": ([-9, 9, -5], [-9, -9, -9], [-1, -2, -1], {}),
    "-back-from-the-ends": ([-3, 4, 9], [-4, 0, 2], [-1, -1, -1], {}),
    "-offset-back": ([2, -1, -2], [-2, -3, -1], [-1, -2, -1], {"offset": True}),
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

case("HASHTABLE_LOOKUP", [F], lambda n: mixed(n, "HASHTABLE_LOOKUP", [F, U8], [7, 3, -2], [-2, 0, 7], n.input(3, 2)))

case(
    "SCATTER_ND",
    [F, "int32"],
    lambda n: n.op("SCATTER_ND", n.input(6, 2, dtype="int32"), n.input(6, 3), [3, 4, 3]),
)
case("SCATTER_ND", [I8], lambda n: n.op("SCATTER_ND", [[2], [0]], n.input(2, 3, span=(-4, 4)), [4, 3]))
for places, shape, count in ([[0, 1], [2, 0]], [3, 2], [2]), ([1, 3], [5], []), (np.array(2), [4], []):
    case(
        f"SPARSE_TO_DENSE-{shape}",
        [F, I8],
        lambda n, p=places, s=shape, c=count: n.op("SPARSE_TO_DENSE", p, s, n.input(*c), n.input()),
    )
moving("SEGMENT_SUM", [F, "int32"], (5, 2), [0, 0, 1, 2, 2])
for name in "SUM", "PROD", "MAX", "MIN":
    moving(f"UNSORTED_SEGMENT_{name}", [F, "int32"], (2, 3, 2), [[3, 0, -2], [0, 3, 1]], np.array(5))


def mixed(net, name, dtypes, *inputs, **options):
    """An operator whose results differ in their types."""
    outputs = net.op(name, *inputs, count=len(dtypes), **options)
    for output, dtype in zip(outputs, dtypes, strict=True):
        if dtype != net.dtype:
            net.own.tensors[output].type = getattr(TensorType, dtype.upper())
            net.own.tensors[output].quantization = None
    return outputs


def suppression(net, name, dtypes, overlap, *sigma):
    settings = (net.constant(value, F) for value in (overlap, 1.0, *sigma))
    return mixed(net, name, dtypes, net.input(20, 4), net.input(20), np.array(14), *settings)


case("TOPK_V2", [*ALL, "int32"], lambda n: mixed(n, "TOPK_V2", [n.dtype, "int32"], n.input(3, 40), np.array(9)))
for overlap in 0.0, 0.2:
    case(f"NMS_V4-{overlap}", [F], lambda n, o=overlap: suppression(n, "NON_MAX_SUPPRESSION_V4", ["int32"] * 2, o))
for sigma in 0.0, 0.1:
    case(
        f"NMS_V5-{sigma}",
        [F],
        lambda n, sigma=sigma: suppression(n, "NON_MAX_SUPPRESSION_V5", ["int32", F, "int32"], 0.4, sigma),
    )


def volume(net, name, shape, channels, **options):
    inputs = [net.input(1, 4, 5, 3, 2), net.weights(2, 3, 2, *channels), net.noise(3)]
    options = {"stride_d": 1, "stride_h": 2, "stride_w": 1} | options
    return net.op(name, *([shape, inputs[1], inputs[0], inputs[2]] if shape else inputs), **options)


case("CONV_3D", [F], lambda n: volume(n, "CONV_3D", None, (2, 3), fused_activation_function=RELU))
case("CONV_3D-dilated", [F], lambda n: volume(n, "CONV_3D", None, (2, 3), dilation_h_factor=2, dilation_d_factor=3))
case("CONV_3D_TRANSPOSE", [F], lambda n: volume(n, "CONV_3D_TRANSPOSE", [1, 4, 9, 3, 3], (3, 2)))
case(
    "CONV_3D_TRANSPOSE-valid",
    [F],
    lambda n: volume(n, "CONV_3D_TRANSPOSE", [1, 6, 11, 4, 3], (3, 2), padding=VALID, dilation_d_factor=2),
)


def spectrum(net, lengths):
    bins = net.op("RFFT2D", net.input(2, 3, 12), lengths, dtype="complex64")
    bins = net.op("RESHAPE", bins, [2, -1], dtype="complex64")
    gains = net.constant(np.exp(1j * np.arange(2))[:, None], "complex64")
    bins = net.op("MUL", bins, gains, dtype="complex64")
    return [net.op(name, bins, dtype=F) for name in ("REAL", "IMAG", "COMPLEX_ABS", "CAST")]


def cepstrum(net):
    powers = net.op("AudioSpectrogram", net.input(200, 1), window_size=100, stride=50, magnitude_squared=True)
    options = {"lower_frequency_limit": 20, "upper_frequency_limit": 4000, "filterbank_channel_count": 10}
    return net.op("Mfcc", powers, [16000], dct_coefficient_count=6, **options)


for lengths in [1, 16], [1, 8], [4, 8], [2, 16]:
    case(f"RFFT2D-{lengths}", [F], lambda n, lengths=lengths: spectrum(n, lengths))
moving("AudioSpectrogram", [F], (50, 2), window_size=12, stride=7, magnitude_squared=False)
case("Mfcc", [F], cepstrum)
case("CAST-complex", [F], lambda n: n.op("COMPLEX_ABS", n.op("CAST", n.input(5), dtype="complex64")))


def body(net, name):
    """A subgraph that combines two numbers, or without a name gives the second."""
    graph = net.subgraph()
    a, b = graph.plain_input(), graph.plain_input()
    return graph.gives(graph.op(name, a, b) if name else b)


def composite(net):
    graph = net.subgraph()
    index = graph.gives(graph.op("MUL", graph.op("TANH", graph.input(2, 3), shape=[2, 3]), graph.input(3)))
    options = {"name": "odml.own", "decomposition_subgraph_index": index, "composite_attributes": [0]}
    net.append("STABLEHLO_COMPOSITE", [net.input(2, 3), net.input(3)], [y := net.tensor([2, 3])], **options)
    return y


def hlo_gather(net, starts, offsets, collapsed, started, vector_axis, sizes):
    options = {"offset_dims": offsets, "collapsed_slice_dims": collapsed, "start_index_map": started}
    options |= {"index_vector_dim": vector_axis, "slice_sizes": sizes}
    rank = len(offsets) + max(np.ndim(starts) - 1, vector_axis)  # LiteRT does not find it
    return net.op("STABLEHLO_GATHER", net.input(3, 4, 5), starts, shape=[1] * rank, **options)


def hlo_scatter(net, name):
    options = {"update_window_dims": [0, 2], "inserted_window_dims": [1], "scatter_dims_to_operand_dims": [2, 1]}
    options |= {"index_vector_dim": 1, "update_computation_subgraph_index": body(net, name)}
    starts = [[0, 1], [4, 3], [1, 1], [0, 7]]
    return net.op("STABLEHLO_SCATTER", net.input(3, 4, 5), starts, net.input(3, 4, 2), **options)


def hlo_window(net, name):
    options = {"window_dimensions": [2, 3], "window_strides": [1, 2], "base_dilations": [2, 1]}
    options |= {"window_dilations": [1, 2], "padding": [1, -1, 2, 1], "body_subgraph_index": body(net, name)}
    return net.op("STABLEHLO_REDUCE_WINDOW", net.input(4, 7), net.input(), **options)


case("STABLEHLO_COMPOSITE", [F], composite)
for name in "STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM":
    case(name, [F, "int32"], lambda n, name=name: n.op(name, n.input(9), n.input(9)))
    case(f"STABLEHLO_REDUCE_WINDOW-{name}", [F], lambda n, name=name: hlo_window(n, name))
for name in None, "STABLEHLO_ADD", "STABLEHLO_MAXIMUM":
    case(f"STABLEHLO_SCATTER-{name}", [F], lambda n, name=name: hlo_scatter(n, name))
case("STABLEHLO_GATHER", [F], lambda n: hlo_gather(n, [[[0, 1], [9, 2]]], [0, 3], [1], [2, 1], 2, [3, 1, 2]))
case(
    "STABLEHLO_GATHER-points",
    [F],
    lambda n: hlo_gather(n, [[2, 0], [1, 3], [4, 0]], [], [0, 1, 2], [0, 1, 2], 0, [1] * 3),
)
case("STABLEHLO_GATHER-rows", [F], lambda n: hlo_gather(n, [2, 0], [1, 2], [0], [0], 1, [1, 4, 5]))
edges = {"edge_padding_low": [-1, 2], "edge_padding_high": [1, -2], "interior_padding": [0, 2]}
case("STABLEHLO_PAD", [F, I8], lambda n: n.op("STABLEHLO_PAD", n.input(3, 4), n.input(), **edges))
case("DILATE", [F, I8], lambda n: n.op("DILATE", n.input(3, 4), [2, 3], n.input()))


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


def test_local_response_normalization():
    """Against the optimised kernel, as the reference one leaves the last channel out of each window."""
    options = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.6}
    contents = file_of(F, lambda n: n.op("LOCAL_RESPONSE_NORMALIZATION", n.input(1, 2, 3, 7), **options))
    inputs = LiteRt(contents).random_inputs(np.random.default_rng(1))
    assert_close(evaluated(contents, inputs), LiteRt(contents, OPTIMIZED).run(inputs))


def test_a_floored_quotient_is_not_rounded_first():
    contents = file_of(F, lambda n: n.op("FLOOR_DIV", n.input(7), n.input(7)))
    inputs = np.float32([[1, -1, 6, -1e-30, np.inf, 3, -3], [0.1, -0.1, 3, 1e30, 2, -2, np.inf]])
    check(contents, inputs=list(inputs))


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


def test_a_bias_of_more_than_24_bits_is_exact():
    net = Graph(I8)
    x, weights = np.full((1, 2048), 127, np.int8), net.random.integers(100, 128, (6, 2048), np.int8)
    wanted, unit = np.arange(6) * 7 - 20, 0.0173 * 0.0031
    bias = (wanted - 255 * weights.sum(axis=1, dtype=np.int64)).astype(np.int32)
    net.own.inputs.append(source := net.tensor(x.shape, I8, (0.0173, -128)))
    operands = net.tensor(weights.shape, I8, (0.0031, 0), weights), net.tensor([6], "int32", (unit, 0), bias)
    y = net.op("FULLY_CONNECTED", source, *operands, levels=(unit * 1.125, 0))
    np.testing.assert_array_equal(evaluated(net.file(y), [x])[0][0], np.rint(wanted / 1.125))
