"""Forms in which converters write a model: sparse weights, tensor lists, missing ranks and scales of zero."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontend.tflite.agreement import assert_close, built, check, check_runs, evaluated
from tflite_files import Graph, LiteRt, conv, dense, packed, unpacked

from onnx2c import CompileError


def sparse(net, values, order, block, compressed):
    """A constant with blocks of that shape, whose axes are stored in that order. Some of them are compressed."""
    blocked = [axis for axis, size in enumerate(block) if size > 1]
    tiled = values.reshape(
        [n for extent, size in zip(values.shape, block, strict=True) for n in (extent // size, size)]
    )
    tiled = tiled.transpose([*range(0, tiled.ndim, 2), *range(1, tiled.ndim, 2)])
    parts = [tiled.reshape([*tiled.shape[: values.ndim], *(block[axis] for axis in blocked)]).transpose(order)]
    axes = []
    for place, extent in enumerate(parts[0].shape):
        kept = [[k for k in range(extent) if place not in compressed or part[k].any()] for part in parts]
        axes.append(schema.DimensionMetadataT(denseSize=extent))
        if place in compressed:
            segments = schema.Int32VectorT(np.cumsum([0, *map(len, kept)]).tolist())
            indices = schema.Uint8VectorT([k for run in kept for k in run])
            kinds = schema.SparseIndexVector
            axes[-1] = schema.DimensionMetadataT(1, 0, kinds.Int32Vector, segments, kinds.Uint8Vector, indices)
        parts = [part[k] for part, run in zip(parts, kept, strict=True) for k in run]
    layout = schema.SparsityParametersT(order, blocked, axes)
    return net.tensor(values.shape, values.dtype, data=np.array(parts, values.dtype), sparsity=layout)


def pruned(shape, dtype):
    values = np.random.default_rng(0).integers(-9, 9, shape)
    values[1:4], values[..., 4:8], values[-1, ..., :2] = 0, 0, 0
    return values.astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
@pytest.mark.parametrize(
    ("shape", "order", "block", "compressed"),
    [
        ((6, 12), [0, 1], (1, 1), [1]),
        ((6, 12), [1, 0], (1, 1), [0, 1]),
        ((6, 12), [0, 1, 2], (1, 4), [1]),
        ((6, 12), [0, 1, 2, 3], (2, 4), [1]),
        ((6, 12), [1, 0, 3, 2], (2, 4), [0, 1]),
        ((6, 2, 1, 12), [0, 1, 2, 3, 4], (1, 1, 1, 4), [3]),
    ],
    ids=str,
)
def test_sparse_weights(dtype, shape, order, block, compressed):
    net, values = Graph(dtype), pruned(shape, dtype)
    y = net.op("DENSIFY", sparse(net, values, order, block, compressed))
    assert_close(evaluated(net.file(y, infers_shapes=False), []), [values], 0)


@pytest.mark.parametrize("is_densified", [False, True])
def test_a_layer_with_block_sparse_weights(is_densified):
    net = Graph()
    weights = sparse(net, pruned((6, 12), "float32"), [0, 1, 2], (1, 4), [1])
    check(
        net.file(net.op("FULLY_CONNECTED", net.input(1, 12), net.op("DENSIFY", weights) if is_densified else weights))
    )


def test_a_sparse_index_outside_its_axis_is_refused():
    net = Graph()
    weights = sparse(net, pruned((6, 12), "float32"), [0, 1], (1, 1), [1])
    net.own.tensors[weights].sparsity.dimMetadata[1].arrayIndices.values[0] = 12
    with pytest.raises(CompileError, match="damaged: the sparse layout"):
        evaluated(net.file(net.op("DENSIFY", weights), infers_shapes=False), [])


def running_sums(prefix, item_shape):
    """A loop that reads the rows of its input from one list, and collects their sums in another."""
    net = Graph()
    test, body = net.subgraph(), net.subgraph()
    (count, *_), (trip, rows, sums, total) = (
        [graph.plain_input(dtype=dtype) for dtype in ("int32", "VARIANT", "VARIANT", "float32")]
        for graph in (test, body)
    )
    total = body.op("ADD", total, body.op(f"{prefix}TensorListGetItem", rows, trip, item_shape, shape=[2, 5]))
    sums = body.op(f"{prefix}TensorListSetItem", sums, trip, body.op("SUM", total, [-1]), dtype="VARIANT")
    indices = {
        "cond_subgraph_index": test.gives(test.op("LESS", count, np.array(3), dtype="bool")),
        "body_subgraph_index": body.gives(body.op("ADD", trip, np.array(1), dtype="int32"), rows, sums, total),
    }
    x = net.input(4, 1, 5, shapeSignature=[4, -1, 5])
    rows = net.op(f"{prefix}TensorListFromTensor", x, item_shape, dtype="VARIANT")
    sums = net.op(f"{prefix}TensorListReserve", item_shape[:1], np.array(4), dtype="VARIANT")
    results = [net.tensor([], dtype) for dtype in ("int32", "VARIANT", "VARIANT", "float32")]
    net.append("WHILE", [net.constant(0), rows, sums, net.op("GATHER", x, np.array(3))], results, **indices)
    stacked = net.op(f"{prefix}TensorListStack", results[2], item_shape[:1])
    return net.file(stacked, net.op(f"{prefix}TensorListLength", results[2], dtype="int32"), infers_shapes=False)


@pytest.mark.parametrize(("prefix", "item_shape", "batch"), [("Flex", [-1, 5], "1..3"), ("", [2, 5], "2")])
def test_tensor_lists(tmp_path, prefix, item_shape, batch):
    x = np.random.default_rng(0).uniform(-1, 1, (4, 2, 5)).astype(np.float32)
    expected = (x[3] + np.cumsum(x, axis=0)).sum(axis=-1)
    expected[3] = 0  # no trip sets it
    program = built(running_sums(prefix, item_shape), tmp_path, dim=f"t0_0_1={batch}")
    assert_close(program.outputs(x), [expected, np.int32(4)])


def test_results_that_declare_no_rank():
    net = Graph()
    levels = net.op("QUANTIZE", net.weights(4, 6), dtype="uint8", span=(-0.4, 0.4))
    x = net.op("RESHAPE", conv(net, net.input(1, 4, 4, 2), 2, 3), [2, -1, 6])
    y = net.op("FULLY_CONNECTED", x, net.op("DEQUANTIZE", levels, dtype="float32"), keep_num_dims=True)
    y = net.op("RESIZE_NEAREST_NEIGHBOR", net.op("EXPAND_DIMS", y, np.array(0)), [3, 5])
    check(net.file(net.op("MEAN", net.op("TRANSPOSE", y, [0, 3, 1, 2]), [-1]), infers_shapes=False))


@pytest.mark.parametrize("product_scale", [0.0, 2e-42])
def test_a_scale_of_zero_makes_every_value_zero(tmp_path, product_scale):
    """The first cell state of an unrolled LSTM is calibrated so."""
    net = Graph("int16")
    x = net.input(1, 8)
    state = net.tensor([1, 8], levels=(0.0, 0), data=np.zeros(8, np.int16))
    y = net.op("ADD", net.op("MUL", x, state, levels=(product_scale, 0)), x, levels=net.levels_of(x))
    program, levels = (
        built(net.file(y, infers_shapes=False), tmp_path),
        np.int16([[-32768, -9, -1, 0, 1, 7, 99, 32767]]),
    )
    assert_close(program.outputs(levels), [levels], 0)
    assert not program.manifest["uses_float"]


def test_plain_integers_may_have_a_scale_of_zero():
    net = Graph("int16")
    model = unpacked(net.file(net.op("MAXIMUM", net.op("NEG", net.plain_input(9)), net.plain_input(9))))
    for tensor in model.subgraphs[0].tensors:
        tensor.quantization = schema.QuantizationParametersT(scale=[0.0], zeroPoint=[0])
    check(packed(model), 0)


def test_a_dense_layer_on_a_sequence_with_an_open_batch(tmp_path):
    """As the converter spells out a tensor product."""
    net = Graph("int8")
    x = net.input(1, 5, 6, shapeSignature=[-1, 5, 6])
    outer = net.op("GATHER", net.op("SHAPE", x, dtype="int32", out_type=2), [0, 1], dtype="int32")
    shape = net.op("PACK", net.op("REDUCE_PROD", outer, [0], dtype="int32"), np.array(6), dtype="int32", values_count=2)
    y = dense(net, net.op("RESHAPE", x, shape), 6, 4)
    y = net.op("RESHAPE", y, net.op("CONCATENATION", outer, [4], dtype="int32"))
    assert not check_runs(net.file(y), tmp_path, 2).manifest["uses_float"]


@pytest.mark.parametrize(
    ("name", "dtype", "inputs"),
    [("WHERE", "int64", [[0, 2], [0, 0], [5, 1]]), ("UNIQUE", "int32", [7, 3, 7, -1, 3, 3])],
)
def test_results_whose_sizes_depend_on_values(tmp_path, name, dtype, inputs):
    net, x = Graph("int32"), np.int32(inputs)
    options = {"count": 2, "idx_out_type": 2} if name == "UNIQUE" else {}
    y = net.op(name, net.input(*x.shape), dtype=dtype, **options)
    contents = net.file(*np.ravel(y).tolist(), infers_shapes=False)
    assert_close(built(contents, tmp_path).outputs(x), LiteRt(contents).run([x]))


def test_activations_in_float16():
    net, x = Graph("float16"), np.float16([-1.5, 0.1, 3])
    y = net.op("TANH", net.op("ADD", net.input(3), net.constant([0.5], "float16")))
    assert_close(evaluated(net.file(y, infers_shapes=False), [x]), [np.float16(np.tanh(np.float32(x + 0.5)))])


def test_a_complex_output_is_refused():
    net = Graph()
    with pytest.raises(CompileError, match="real and imaginary parts"):
        evaluated(net.file(net.op("RFFT2D", net.input(1, 8), [1, 8], dtype="complex64")), [])
