import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import Built, compiled, oracle

from onnx2c.errors import CompileError
from onnx2c.ir.layers import Conv


def test_the_result_is_all_integer_and_its_report_is_true(cli, cnn, images, tmp_path):
    status, out, _ = cli("quantize", cnn, "--data", images, "-o", (path := tmp_path / "new" / "q.onnx"))
    assert status == 0
    compilation = compiled(path, quantized_io=True)
    assert [node.is_integer for node in compilation.plan.program.graph.nodes if isinstance(node, Conv)] == [True] * 3
    assert not compilation.manifest["uses_float"]

    data = np.load(images).astype(np.float32)
    (expected,), (got,) = oracle(onnx.load(cnn), [data]), oracle(onnx.load(path), [data])
    error, decibels = map(float, re.search(r"scores +(\S+) +(\S+) dB", out).groups())
    assert error == pytest.approx(np.abs(got - expected).max(), rel=0.01)
    assert decibels > 25
    assert re.search(rf"\nRAM +{compiled(cnn).manifest['ram_bytes']:,} +{compiled(path).manifest['ram_bytes']:,} ", out)


@pytest.mark.parametrize("listed", ["", ", float[4, 3] w"])
def test_sparse_weights_are_quantised_and_are_no_input(listed, cli, save, tmp_path):
    model = onnx.load(path := save(f"(float[1, 4] x{listed}) => (float[1, 3] y) {{ y = MatMul(x, w) }}"))
    values, indices = (
        numpy_helper.from_array(np.float32([1, -2, 3]), "w"),
        numpy_helper.from_array(np.int64([0, 4, 11])),
    )
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4, 3]))
    onnx.save(model, path)
    np.save(tmp_path / "data.npy", data := np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32))
    small = tmp_path / "q.onnx"
    assert cli("quantize", path, "--data", tmp_path / "data.npy", "-o", small)[0] == 0
    assert not compiled(small, quantized_io=True).manifest["uses_float"]
    np.testing.assert_allclose(oracle(onnx.load(small), [data[:1]])[0], oracle(model, [data[:1]])[0], atol=0.1)


def test_integer_ends_give_the_same_numbers(int8_cnn, images, tmp_path):
    image = np.load(images)[:1].astype(np.float32)
    built = Built(int8_cnn, tmp_path / "int8", quantized_io=True)
    (source,), (result,) = built.manifest["inputs"], built.manifest["outputs"]
    assert (source["name"], source["dtype"], result["name"], result["dtype"]) == ("image", "int8", "scores", "int8")
    (levels,) = built.outputs(np.clip(np.rint(image / np.float32(source["scale"])) + source["zero_point"], -128, 127))
    (expected,) = Built(int8_cnn, tmp_path / "float").outputs(image)
    np.testing.assert_allclose((levels.astype(int) - result["zero_point"]) * result["scale"], expected, rtol=1e-6)


def test_only_ends_that_nothing_needs_in_float_change(save):
    model = save(
        """(float[2, 2] a, float[4] b) => (float[4] y, float[4] z, float[4] w) {
            flat = Reshape(a, four)
            qa = QuantizeLinear(flat, scale, zero)
            y = DequantizeLinear(qa, scale, zero)
            qb = QuantizeLinear(b, scale, zero)
            z = DequantizeLinear(qb, scale, zero)
            w = Add(b, z)
        }""",
        four=np.array([4]),
        scale=np.float32(0.5),
        zero=np.uint8(9),
    )
    manifest = compiled(model, quantized_io=True).manifest
    types = {port["name"]: port["dtype"] for port in manifest["inputs"] + manifest["outputs"]}
    assert types == {"a": "uint8", "b": "float32", "y": "uint8", "z": "float32", "w": "float32"}
    assert (manifest["inputs"][0]["scale"], manifest["outputs"][0]["zero_point"]) == (0.5, 9)


def test_a_float_model_has_no_integer_ends(cnn):
    with pytest.raises(CompileError, match="onnx2c quantize"):
        compiled(cnn, quantized_io=True)


def test_a_refusal_names_the_next_step(cnn, int8_cnn):
    for model, remedy in (cnn, "onnx2c quantize"), (int8_cnn, "--quantized-io"):
        with pytest.raises(CompileError, match=remedy):
            compiled(model, ram=100)


def test_a_state_is_calibrated_on_its_own_history(cli, save, tmp_path):
    model = save(
        "(float[1, 4] x, float[1, 4] h) => (float[1, 4] g) { a = MatMul(x, w) g = Add(a, h) }",
        w=np.eye(4, dtype=np.float32),
    )
    np.save(tmp_path / "x.npy", np.ones((20, 4)))
    flags = "--state", "h=g", "--data", tmp_path / "x.npy"
    assert cli("quantize", model, *flags, "-o", tmp_path / "q.onnx")[0] == 0
    (g,) = oracle(onnx.load(tmp_path / "q.onnx"), [np.ones((1, 4), np.float32), np.full((1, 4), 17, np.float32)])
    np.testing.assert_allclose(g, 18, atol=0.2)


def test_a_dense_layer_with_a_row_for_a_bias_can_be_quantised_or_left_out(cli, save, tmp_path):
    model = save(
        "(float[1, 4] x) => (float[1, 2] y) { a = MatMul(x, u) b = Add(a, c) y = MatMul(b, v) }",
        u=(4, 6),
        c=(1, 6),
        v=(6, 2),
    )
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(9, 4)))
    for flags, are_integer in ((), [True, True]), (("--exclude", "a"), [False, True]):
        assert cli("quantize", model, "--data", tmp_path / "x.npy", "-o", tmp_path / "q.onnx", *flags)[0] == 0
        nodes = compiled(tmp_path / "q.onnx").plan.program.graph.nodes
        assert [node.is_integer for node in nodes if isinstance(node, Conv)] == are_integer


def test_refusals_write_nothing(cli, cnn, int8_cnn, images, tmp_path):
    np.save(tmp_path / "nan.npy", np.full((3, 16, 16), np.nan))
    for words, message in [
        ((int8_cnn, "--data", images), "quantised already"),
        ((cnn, "--data", tmp_path / "nan.npy"), "NaN"),
        ((cnn, "--data", tmp_path / "absent.npy"), "No such file"),
        ((cnn, "--data", images, "--exclude", "third"), "'third', which is no node"),
    ]:
        status, _, errors = cli("quantize", *words, "-o", tmp_path / "out.onnx")
        assert status == 1 and message in errors
        assert not (tmp_path / "out.onnx").exists()
    assert cli("quantize", cnn, "--data", images, "-o", cnn)[0] == 2
