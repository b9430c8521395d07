"""What a .tflite file says of its inputs and outputs, its oddities, and its refusals."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontend.tflite.agreement import assert_close, built, check, evaluated
from tflite_files import Graph, LiteRt, classifier, conv, dense, packed, unpacked

from onnx2c import CompileError, compile_model
from onnx2c.errors import InternalError
from onnx2c.frontend.tflite.operand import TfliteOperand
from onnx2c.frontend.tflite.registry import BUILTINS


@pytest.fixture
def compile_file(tmp_path):
    def compiled(contents, name="m.tflite", **options):
        (tmp_path / name).write_bytes(contents)
        return compile_model(tmp_path / name, tmp_path / "out", **options)

    return compiled


def test_ports_keep_their_order_and_scales_and_take_the_signatures_names(compile_file):
    net = Graph("uint8")
    image, unused = net.input(1, 2, 3, 4), net.input(2, dtype="int16")
    outputs = net.op("RESHAPE", image, [1, 24]), net.op("TANH", image, span=(-1, 1))
    inputs = [schema.TensorMapT("extra", unused), schema.TensorMapT("image", image)]
    net.model.signatureDefs = [schema.SignatureDefT(inputs, [schema.TensorMapT("scores", outputs[1])], "serve")]
    manifest = compile_file(net.file(*outputs))
    found = [
        tuple(port[key] for key in ("name", "dtype", "shape", "scale", "zero_point"))
        for port in (*manifest["inputs"], *manifest["outputs"])
    ]
    assert found == [
        ("image", "uint8", [1, 2, 3, 4], 7 / 256, 110),
        ("extra", "int16", [2], 2**-13, 0),
        ("t0_3", "uint8", [1, 24], 7 / 256, 110),
        ("scores", "uint8", [1, 2, 3, 4], 1 / 128, 128),
    ]


def test_tensors_may_share_a_name_or_have_none():
    model = unpacked(classifier())
    for number, tensor in enumerate(model.subgraphs[0].tensors):
        tensor.name = [None, "same", b"\xff*/"][number % 3]
    check(packed(model), steps=2)


def test_an_output_may_be_an_input_a_constant_or_repeated(tmp_path):
    net = Graph()
    x = net.input(2)
    y = net.op("NEG", x)
    got = built(net.file(y, x, net.constant([5]), y), tmp_path).outputs([1, 2])
    assert [a.tolist() for a in got] == [[-1, -2], [1, 2], [5], [-1, -2]]


def test_the_contents_decide_the_format(compile_file):
    assert compile_file(classifier(), "model.bin")["name"] == "model"


def test_a_bias_may_have_the_axis_of_its_weights():
    model = unpacked(original := classifier())
    for tensor in filter(
        lambda tensor: tensor.type == schema.TensorType.INT32 and tensor.quantization, model.subgraphs[0].tensors
    ):
        tensor.quantization.quantizedDimension = 3
    inputs = LiteRt(original).random_inputs(np.random.default_rng(0))
    assert_close(evaluated(packed(model), inputs), evaluated(original, inputs), 0)


@pytest.mark.parametrize("field", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_field_may_name_an_operator(field):
    model = unpacked(classifier())
    for code in model.operatorCodes:
        setattr(code, field, 0)
    check(packed(model), steps=2)


def test_weights_may_follow_the_flatbuffer():
    model, tail = unpacked(classifier("float32")), b""
    for buffer in filter(lambda buffer: buffer.data is not None, model.buffers):
        buffer.offset, buffer.size, tail = 4096 + len(tail), len(buffer.data), tail + buffer.data.tobytes()
        buffer.data = None
    check(packed(model).ljust(4096, b"\0") + tail)


def test_an_axis_that_may_change_is_a_dimension(tmp_path):
    net = Graph("int8")
    x = net.input(1, 1, 4, 2, shapeSignature=[-1, -1, 4, 2])
    y = dense(net, conv(net, x, 2, 3, stride_h=2), 3, 5, keep_num_dims=True)
    net.own.tensors[y].shapeSignature, net.own.tensors[y - 3].shapeSignature = [-1, -1, 4, 5], [-1, -1, 4, 3]
    program = built(contents := net.file(y), tmp_path, dim="t0_0_1=1..9")
    for rows in 2, 9:
        inputs = [net.random.integers(-128, 128, (1, rows, 4, 2), np.int8)]
        assert_close(program.outputs(*inputs), LiteRt(contents).run(inputs))


def test_unknown_operators_are_named_together(compile_file):
    net = Graph()
    x = net.op("FlexErf", net.op("SKIP_GRAM", net.input(1, 2, 2, 3)))
    body = net.subgraph()
    index = body.gives(body.op("HASHTABLE_SIZE", body.input(1)))
    y = net.op("IF", net.input(dtype="bool"), x, then_subgraph_index=index, else_subgraph_index=index)
    net.subgraph().op("LSH_PROJECTION")  # no run reaches it
    with pytest.raises(CompileError) as refusal:
        compile_file(net.file(y, infers_shapes=False))
    lines = str(refusal.value).splitlines()[1:-1]
    assert lines == ["  SKIP_GRAM: 't0_1'", "  FlexErf (custom): 't0_2'", "  HASHTABLE_SIZE: 't1_1'"]


@pytest.mark.parametrize(
    ("name", "chip"),
    [("ethos-u", "Ethos-U"), ("edgetpu-custom-op", "Edge TPU"), ("NeutronGraph", "NXP"), ("XC_conv2d_v2", "XMOS")],
)
def test_a_model_for_an_accelerator_is_told_apart(compile_file, name, chip):
    net = Graph("int8")
    with pytest.raises(CompileError, match=f"compiled for an {chip}.*from before that step"):
        compile_file(net.file(net.op(name, net.input(4)), infers_shapes=False))


def test_a_file_that_is_cut_anywhere_is_refused(compile_file):
    whole = classifier().rstrip(b"\0")
    for length in [*range(1, len(whole), 61), len(whole) - 1]:
        with pytest.raises(CompileError, match="damaged"):
            compile_file(whole[:length])


def test_a_subgraph_that_calls_itself_is_refused(compile_file):
    net = Graph("bool")
    x = net.input()
    y = net.op("IF", x, x, then_subgraph_index=0, else_subgraph_index=0)
    with pytest.raises(CompileError, match="recurse"):
        compile_file(net.file(y, infers_shapes=False))


def test_a_model_can_be_cut_at_a_tensor_of_the_file(compile_file):
    logits = unpacked(classifier()).subgraphs[0].tensors[-2]
    (output,) = compile_file(classifier(), only_output=logits.name.decode())["outputs"]
    assert (output["shape"], output["scale"]) == ([1, 3], logits.quantization.scale[0])


def test_uint8_weights_in_a_float_layer_are_refused(compile_file):
    net = Graph()
    with pytest.raises(CompileError, match="it is in float, and has uint8 weights"):
        compile_file(net.file(dense(net, net.input(1, 4), 4, 2, "uint8"), infers_shapes=False))


def test_quantized_io_changes_nothing_where_the_ends_are_integers(compile_file):
    assert compile_file(classifier(), quantized_io=True) == compile_file(classifier())


@pytest.mark.parametrize(
    ("name", "inputs", "cause"),
    [
        ("ADD", [0], "it has too few inputs"),
        ("TANH", [0, 0], "it has too many inputs"),
        ("FULLY_CONNECTED", [None, 0], "it lacks its input 0"),
        ("READ_VARIABLE", [0], "its input 0 is of a type that it does not take"),
        ("FULLY_CONNECTED", [0, 0], "'t0_0' has the rank 1, not 2"),
        ("STRIDED_SLICE", [0, [0], [1], [0]], "a stride is zero"),
        ("TOPK_V2", [0, [1]], "the file gives it 1 of its 2 outputs"),
    ],
)
def test_an_invalid_operator_is_refused_with_its_fault(compile_file, name, inputs, cause):
    net = Graph()
    net.input(4)
    with pytest.raises(CompileError, match=f"{name} operator 't0_.': {cause}"):
        compile_file(net.file(net.op(name, *inputs), infers_shapes=False))


def test_a_fault_of_a_definition_is_not_blamed_on_the_file(compile_file, monkeypatch):
    def faulty(x: "TfliteOperand"):
        return x.extents[9]

    monkeypatch.setitem(BUILTINS, "SOFTMAX", faulty)
    with pytest.raises(InternalError, match=r"in the SOFTMAX operator 't0_\d+'. This is a fault of onnx2c"):
        compile_file(classifier())
