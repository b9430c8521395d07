"""A build finds the files of stages beside the model, and sees them change."""

import onnx
from support import parse

from onnx2c.integration import environment, main
from onnx2c.integration.cache import Cache
from onnx2c.integration.systems.platformio import parse_line


def test_a_changed_stage_is_compiled_again(tmp_path):
    for name in "net", "after":
        onnx.save(parse("(float[1, 2] x) => (float[1, 2] y) { y = Neg(x) }"), tmp_path / f"{name}.onnx")
    (tmp_path / "my names.txt").write_text("cat\ndog")
    model = parse_line('net.onnx --after after.onnx --top 1 --classes "my names.txt"', tmp_path)

    def manifest():
        return Cache(tmp_path / "cache").compile(model.path, model.options).manifest

    first = manifest()
    (tmp_path / "my names.txt").write_text("cow\ndog")
    assert (first["classes"], manifest()["classes"]) == (["cat", "dog"], ["cow", "dog"])
    onnx.save(parse("(float[1, 2] x) => (float[1, 2] y) { y = Abs(x) }"), tmp_path / "after.onnx")
    assert manifest()["model_hash"] != first["model_hash"]


def test_a_tflite_model_with_stages_is_verified_with_onnx_runtime(tmp_path):
    (model := tmp_path / "net.tflite").write_bytes(b"\0\0\0\0TFL3")
    assert environment.LITERT in main._needs_to_verify(model, ["--cpu=generic"])
    assert {environment.TFLITE_SCHEMA, environment.ONNX_RUNTIME} <= set(main._needs_to_verify(model, ["--top=1"]))
