import numpy as np
import onnx
import pytest
from frontend.evaluation import assert_computes, assert_matches, normal, trace
from frontend.single_nodes import node_model
from support import parse

from onnx2c.errors import CompileError
from onnx2c.frontend.load.model_file import load_model


@pytest.fixture
def split_model(tmp_path):
    model = node_model("Add", [normal(300), normal(300)], given=1)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True, location="weights.bin")
    return tmp_path / "model.onnx"


def test_external_data_is_read_and_listed(split_model):
    source = load_model(split_model)
    assert source.files == ("weights.bin",)
    assert_computes(source.model, [([normal(300)], [2 * normal(300)])])


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_bytes(b"short")])
def test_missing_weights_are_named(split_model, damage):
    damage(split_model.with_name("weights.bin"))
    with pytest.raises(CompileError, match=r"weights\.bin"):
        load_model(split_model)


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        (b"", "an empty file"),
        (b"\xff" * 20, "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n", "git lfs pull"),
        (b"\x1c\0\0\0TFL3\xff\xff", "TensorFlow Lite"),
    ],
)
def test_file_that_is_no_model(tmp_path, contents, problem):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(CompileError, match=problem):
        load_model(tmp_path / "model.onnx")


def test_old_opset_is_converted():
    model = parse(
        "(float[2, 3] a, float[2] b) => (float[2, 3] y) { y = Add <broadcast = 1, axis = 0> (a, b) }", opset=6
    )
    assert_computes(load_model(model).model, [([normal(2, 3), normal(2)], [normal(2, 3) + normal(2)[:, None]])])


def test_newer_opset_is_refused():
    with pytest.raises(CompileError, match="opset 999"):
        load_model(parse("(float x) => (float y) { y = Neg (x) }", opset=999))


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("y = Neg (z) z = Neg (y)", "cycle"),
        ("y = Neg (x) y = Abs (x)", "gives two values to 'y'"),
        ("y = Neg (ghost)", "nothing in the model gives 'ghost'"),
        ("y = Neg <colour = 1> (x)", "Neg node 'y': version 13 of Neg has no attribute 'colour'"),
        ("y = Add (x)", "Add node 'y': version 14 of Add cannot take 1 inputs"),
        ("y = Imagined (x)", r"Imagined \(not a known operator\): 'y'"),
    ],
)
def test_damaged_graph(nodes, problem):
    with pytest.raises(CompileError, match=problem):
        trace(load_model(parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}")).model)


def test_unsorted_and_unused_nodes_do_no_harm():
    model = parse("(float[2] x) => (float[2] y) { y = Neg (z) noise = RandomNormalLike (x) z = Abs (x) }")
    assert_computes(model, [([normal(2)], [-np.abs(normal(2))])])


def with_function(body):
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "own": 1]>
        model (float[4] x) => (float[4] y) {{ z = own.Leak <slope = 0.5> (x) y = own.Leak (z) }}
        <domain: "own", opset_import: ["": 21, "own": 1]> Leak <slope: float = 0.25> (x) => (y) {{ {body} }}""")


def test_local_function_with_a_default_attribute():
    assert_matches(with_function("y = LeakyRelu <alpha: float = @slope> (x)"), [normal(4)])


def test_recursive_function_is_refused():
    with pytest.raises(CompileError, match="recurse"):
        trace(with_function("y = own.Leak (x)"))
