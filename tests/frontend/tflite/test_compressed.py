"""Files whose constants TensorFlow Lite Micro's tools have compressed, in both of their forms."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontend.tflite.agreement import assert_close, evaluated
from tflite_files import SAME, Graph, LiteRt, packed

from onnx2c.errors import CompileError
from onnx2c.frontend.tflite.compressed import TableEncoding, expanded

STRIDES = {"stride_w": 1, "stride_h": 1, "padding": SAME}


def network(dtype):
    """A convolution and a depthwise one, each of whose filters has five values of its own. Gives their weights too."""
    net = Graph(dtype)
    x, first, second = net.input(1, 4, 4, 3), net.weights(6, 3, 3, 3, axis=0), net.weights(1, 3, 3, 6, axis=3)
    for index, axis in (first, 0), (second, 3):
        weights = values_of(net, index).copy()
        for own in np.moveaxis(weights, axis, 0) if dtype == "int8" else [weights]:
            own[...] = net.random.choice([0, *own.ravel()[:4]], own.shape)
        net.model.buffers[net.own.tensors[index].buffer].data = weights.ravel().view(np.uint8)
    y = net.op("CONV_2D", x, first, net.bias(6, x, first), span=(-9, 9), **STRIDES)
    y = net.op("DEPTHWISE_CONV_2D", y, second, net.bias(6, y, second), span=(-9, 9), depth_multiplier=1, **STRIDES)
    return net, net.file(y), {first: 0, second: 3}


def values_of(net, index):
    tensor = net.own.tensors[index]
    return net.model.buffers[tensor.buffer].data.view(net.dtype).reshape(tensor.shape)


def bit_string(numbers, width):
    text = "".join(f"{number:0{width}b}" for number in numbers.ravel())
    return np.packbits(list(map(int, text)))


def as_lookup(weights, axis):
    """Indices of three bits, and tables of six values."""
    indices, tables = np.zeros(weights.shape, int), []
    pairs = zip(
        *(np.moveaxis(a, axis, 0) if weights.dtype == np.int8 else [a] for a in (weights, indices)), strict=True
    )
    for own, numbers in pairs:
        table = np.unique(own)
        numbers[...] = np.searchsorted(table, own)
        tables.append(np.pad(table, (0, 6 - len(table))))
    return bit_string(indices, 3), np.concatenate(tables).view(np.uint8)


def with_metadata(net, axes):
    builder, entries = flatbuffers.Builder(), []
    for index, axis in axes.items():
        net.model.buffers[net.own.tensors[index].buffer].data, tables = as_lookup(values_of(net, index), axis)
        net.model.buffers.append(schema.BufferT(tables))
        builder.StartObject(3)
        builder.PrependInt32Slot(0, index, 0)
        builder.PrependUint32Slot(1, len(net.model.buffers) - 1, 0)
        builder.PrependUint8Slot(2, 3, 0)
        entries.append(builder.EndObject())
    for slot in 0, 1:  # the subgraph's list of tensors, and then the root's list of subgraphs
        builder.StartVector(4, len(entries), 4)
        for entry in entries:
            builder.PrependUOffsetTRelative(entry)
        vector = builder.EndVector()
        builder.StartObject(2)
        builder.PrependUOffsetTRelativeSlot(slot, vector, 0)
        entries = [builder.EndObject()]
    builder.Finish(entries[0])
    net.model.buffers.append(schema.BufferT(np.frombuffer(builder.Output(), np.uint8)))
    net.model.metadata = [schema.MetadataT("COMPRESSION_METADATA", len(net.model.buffers) - 1)]
    return packed(net.model)


def with_operators(net, axes, kind=0):
    for index, axis in axes.items():
        weights, tensor = values_of(net, index), net.own.tensors[index]
        fields, values = as_lookup(weights, axis)
        if kind == 2:
            fields, values = bit_string((weights != 0).astype(int), 1), weights[weights != 0].view(np.uint8)
        net.model.buffers[tensor.buffer].data = fields
        ancillary = net.constant([kind, 1, 0, 0, 1, 3, 6, *[0] * 9, *values], "uint8")
        result = net.tensor(tensor.shape, quantization=tensor.quantization)
        for operator in net.own.operators:
            operator.inputs = [result if x == index else x for x in operator.inputs]
        net.append("TFLM_DECODE", [index, ancillary], [result])
        net.own.operators.insert(0, net.own.operators.pop())
    return packed(net.model)


FORMS = {"metadata": with_metadata, "lookup": with_operators, "pruning": lambda *given: with_operators(*given, 2)}


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("form", FORMS)
def test_it_computes_what_the_plain_file_does(dtype, form):
    net, plain, axes = network(dtype)
    inputs = LiteRt(plain).random_inputs(net.random)
    assert_close(evaluated(FORMS[form](net, axes), inputs), evaluated(plain, inputs), 0)


@pytest.mark.parametrize("form", ["metadata", "lookup"])
def test_verify_compares_it_with_litert(cli, tmp_path, form):
    net, _, axes = network("int8")
    (tmp_path / "m.tflite").write_bytes(FORMS[form](net, axes))
    assert "agrees with LiteRT" in cli("verify", tmp_path / "m.tflite", "--cflags=-O0")[1]


def test_bits_are_taken_from_the_highest_on():
    encoding = TableEncoding(np.array([0b11100001, 0b10100000], np.uint8), np.arange(10, 18, dtype=np.uint8), 3)
    assert expanded(encoding, np.dtype(np.int8), [4], np.zeros(1), 0).tolist() == [17, 10, 13, 12]


def test_another_kind_of_compression_is_refused():
    net, _, axes = network("int8")
    with pytest.raises(CompileError, match="file from before that step"):
        evaluated(with_operators(net, axes, kind=1), [])


@pytest.mark.parametrize("cut", [1, -2])
def test_indices_or_tables_that_are_cut_short_are_damage(cut):
    net, _, axes = network("int8")
    with_metadata(net, axes)
    net.model.buffers[cut].data = net.model.buffers[cut].data[:7]
    with pytest.raises(CompileError, match="damaged: the compressed tensor"):
        evaluated(packed(net.model), [])
