"""Models that are made to hurt, and files that are no model. Each is refused in time, and the message says why."""

import io
import os
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from robustness import seeds, tflite_mutations
from robustness.trials import campaign, trial
from support import parse

from onnx2c import CompileError, compile_model

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def assert_refused(model, folder, cause):
    verdict = trial(model.SerializeToString(), folder)
    assert verdict.startswith("refused") and cause in verdict, verdict


@pytest.mark.parametrize("kind", ["onnx", "tflite", pytest.param("more tflite", marks=pytest.mark.slow)])
def test_mutants(tmp_path, kind):
    if kind == "onnx":
        trials = campaign(seeds.own_models(), range(120), tmp_path)
    else:
        numbers = range(20) if kind == "tflite" else range(20, 150)
        trials = campaign(tflite_mutations.seeds(), numbers, tmp_path, tflite_mutations.mutant)
    verdicts = {about: verdict for _, about, verdict in trials}
    assert not {about: verdict for about, verdict in verdicts.items() if verdict.startswith("fault")}
    assert "compiled" in verdicts.values()


@pytest.mark.parametrize(
    ("inputs", "nodes", "cause"),
    [
        ("float[2] x, int32[2] w", "y = Add (x, w)", "of one type, but are float and int32"),
        ("int32[2] x", "y = Sqrt (x)", "does not take int32"),
        ("float[2] x", "y = Softmax <axis = 0.0> (x)", "'axis' must be of the type INT"),
        ("float[2] x", "y = Concat (x, x)", "lacks the attribute 'axis'"),
        ("float[2] x", "y = Sum (x, , x)", "is missing"),
        ("float[2] x", "y = Elu <alpha = 1.0, alpha = 2.0> (x)", "two attributes"),
        ("float[2] x", "y = Swish (x)", "not in opset 21"),
        ("float[2] x", "y = Abs (x) x = Constant <value_float = 1.0> ()", "gives two values to 'x'"),
        ("float[2] x", "y = IsNaN (x)", "declared as float32, but is bool"),
        ("float[2, 3] x, float[2] w", "y = Mul (x, w)", "Mul node"),
        ("float[2, 2] x, int64[1, 1] s", "y = Reshape (x, s)", "Reshape node"),
        ("float[2] x", "y = Mod (x, x)", "fmod of 1"),
        ("float[2] x, int64 a", "y = CumSum <reverse = 2> (x, a)", "not 0 or 1"),
        ("float[3, 5] x, int64[1] t", "y = SoftmaxCrossEntropyLoss (x, t)", "specification rejects it"),
        ("float[1, 1, 2] x", "y = ConvTranspose <output_padding = [3]> (x, x)", "output_padding of 3"),
        ("float[-7] x", "y = Abs (x)", "an axis of size -7"),
        ("float[4294967296, 4294967296] x", "y = Abs (x)", "more than 1 GiB"),
        (f"float[{', '.join('1' * 100)}] x", "y = Abs (x)", "100 axes"),
    ],
)
def test_invalid_graph(tmp_path, inputs, nodes, cause):
    assert_refused(parse(f"({inputs}) => (float y) {{ {nodes} }}"), tmp_path, cause)


def test_layer_with_millions_of_rows(tmp_path):
    model = parse("(float[9000000, 2] x) => (float y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul (x, w) }")
    assert_refused(model, tmp_path, "9,000,000 rows")


def test_operand_types_of_an_operator_with_no_schema(tmp_path):
    model = seeds.own_models()["runtime"]
    bias = next(tensor for tensor in model.graph.initializer if tensor.name == "b")
    bias.CopyFrom(numpy_helper.from_array(np.ones(2, np.float32), "b"))
    assert_refused(model, tmp_path, "its bias is not int32")


def chain(step, count):
    """`step` turns @ into #, from v0 on."""
    return " ".join(step.replace("@", f"v{k}").replace("#", f"v{k + 1}") for k in range(count))


def test_size_whose_formula_doubles_with_each_layer(tmp_path):
    pool = "#p = MaxPool <kernel_shape = [2], strides = [3], pads = [1, 1], ceil_mode = 1> (@)"
    nodes = chain(f"{pool} # = Concat <axis = 2> (#p, #p)", 60)
    model = parse(f"(float[1, 1, n] v0) => (float v60) {{ {nodes} }}")
    assert "too long a formula" in trial(model.SerializeToString(), tmp_path, "--dim=n=1..1000")


def test_long_chain_of_constants(tmp_path):
    nodes = f"v0 = ConstantOfShape (s) {chain('# = Cos (@)', 300)} y = ReduceSum (v300)"
    model = parse(f"() => (float y) <int64[1] s = {{1000}}> {{ {nodes} }}")
    assert trial(model.SerializeToString(), tmp_path) == "compiled"


def weighted():
    model = parse("(float[4] x) => (float[4] y) { y = Add (x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones(4, np.float32), "w"))
    return model


@pytest.mark.parametrize(
    ("dims", "cause"), [([-1], "its shape is [-1]"), ([5], "needs 20 bytes"), ([2**27], "256 MiB")]
)
def test_weights_of_the_wrong_shape(tmp_path, dims, cause):
    model = weighted()
    model.graph.initializer[0].dims[:] = dims
    assert_refused(model, tmp_path, cause)


@pytest.mark.parametrize(("index", "size", "cause"), [(-1, 4, "index lies outside"), (0, 2**30, "256 MiB")])
def test_bad_sparse_weights(tmp_path, index, size, cause):
    model = parse("(float[4] x) => (float[4] y) { y = Add (x, w) }")
    values, indices = numpy_helper.from_array(np.ones(1, np.float32), "w"), numpy_helper.from_array(np.array([index]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [size]))
    assert_refused(model, tmp_path, cause)


@pytest.mark.parametrize(("last", "cause"), [("Neg (x)", "over 100,000 nodes"), ("own.F0 (x)", "recurse")])
def test_functions_that_double_or_recurse(tmp_path, last, cause):
    head = '<domain: "own", opset_import: ["": 21, "own": 1]>'
    functions = "".join(f"{head} F{k} (x) => (y) {{ z = own.F{k + 1} (x) y = own.F{k + 1} (z) }}" for k in range(25))
    text = f"(float x) => (float y) {{ y = own.F0 (x) }} {functions} {head} F25 (x) => (y) {{ y = {last} }}"
    assert_refused(parse(text), tmp_path, cause)


def test_loops_that_unroll_without_end(tmp_path):
    body = "t0 = Identity (s0)"
    for k in range(4):
        inner = f"b (int64 i{k}, bool c{k}, seq(float) s{k}) => (bool c{k}, seq(float) t{k}) {{ {body} }}"
        body = f"t{k + 1} = Loop (n, , s{k + 1}) <body = {inner}>"
    nodes = f"s4 = SequenceConstruct (x) {body} y = ConcatFromSequence <axis = 0> (t4)"
    assert_refused(parse(f"(float[1] x) => (float y) <int64 n = {{1000}}> {{ {nodes} }}"), tmp_path, "20,000 nodes")


def external(location, **more):
    model = weighted()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **more}.items():
        tensor.external_data.add(key=key, value=str(value))
    return model


@pytest.fixture
def folder(tmp_path):
    """A model's folder, with good weights in it and next to it."""
    inner = tmp_path / "models"
    inner.mkdir()
    for place in (tmp_path / "other.bin", inner / "own.bin"):
        place.write_bytes(np.ones(4, np.float32).tobytes())
    for name, target in {"out.bin": "../other.bin", "up": "..", "in.bin": "own.bin", "loop.bin": "loop.bin"}.items():
        (inner / name).symlink_to(target)
    os.mkfifo(inner / "pipe")
    (inner / "lfs.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    return inner


@pytest.mark.parametrize(
    ("location", "more", "cause"),
    [
        ("m.onnx.data", {}, "'m.onnx.data', and its folder has no such file"),
        ("../other.bin", {}, "outside its folder"),
        ("{}/other.bin", {}, "outside its folder"),
        ("out.bin", {}, "outside its folder"),
        ("up/other.bin", {}, "outside its folder"),
        ("loop.bin", {}, "'loop.bin'"),
        ("pipe", {}, "no such file"),
        ("lfs.bin", {}, "git lfs pull"),
        ("own\0.bin", {}, "does not say where"),
        ("own.bin", {"offset": -4}, "does not say where"),
        ("own.bin", {"offset": 4}, "cut short"),
        ("own.bin", {"length": 2**40}, "needs 16 bytes"),
    ],
)
def test_bad_external_data(folder, location, more, cause):
    assert_refused(external(location.format(folder.parent), **more), folder, cause)


def test_link_within_the_folder_is_followed(folder):
    assert trial(external("in.bin").SerializeToString(), folder) == "compiled"


def zipped():
    with zipfile.ZipFile(contents := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", "")
    return contents.getvalue()


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("m.pt", zipped(), "PyTorch checkpoint"),
        ("m.onnx", zipped(), "zip archive"),
        ("m.H5", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("m.onnx", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("m.tflite", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.onnx", b"\n\n<!DOCTYPE html>", "web page"),
        ("m.onnx.data", b"\0\0\x80\x3f", "the weights of a model"),
        ("saved", None, "is a folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_file_is_named(tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents) if contents else (tmp_path / name).mkdir()
    with pytest.raises(CompileError, match=cause):
        compile_model(tmp_path / name, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_callers_model_is_left_alone(tmp_path):
    contents = weighted().SerializeToString().replace(b"\x01x", b"\x01\xff")
    model = onnx.ModelProto.FromString(contents)
    assert compile_model(model, tmp_path)["inputs"][0]["name"] == "\\xff"
    assert model.SerializeToString() == contents
