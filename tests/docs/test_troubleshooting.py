"""Each refusal that docs/guides/troubleshooting.md quotes is one that its cause gives."""

import re
from pathlib import Path

import onnx
import pytest
from networks import Network
from support import parse

import onnx2c

PAGE = (Path(__file__).parents[2] / "docs/guides/troubleshooting.md").read_text("utf-8")
VARIABLE = "(float[1, frames] x) => (float[1, frames] y) { y = Relu(x) }"
FAR_APART = """(int8[4] p, int8[4] q) => (int8[4] y) <float s = {1.0}, float t = {0.000001}, int8 z = {0}> {
    a = DequantizeLinear(p, s, z)
    b = DequantizeLinear(q, s, z)
    total = Add(a, b)
    y = QuantizeLinear(total, t, z)
}"""


def convolution(path, **saving):
    net = Network("float32", seed=0)
    onnx.save(net.model(net.conv(net.input(1, 8, 8, 8), 8, [3, 3])), path, **saving)
    return path


def without_its_weights(path):
    convolution(path, save_as_external_data=True, location="weights")
    path.with_name("weights").unlink()
    return path


def pointer(path):
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    return path


CAUSES = {
    "nothing bounds the size": (lambda _: parse(VARIABLE), {}),
    "the model has no such dimension": (lambda _: parse(VARIABLE), {"dim": "time=4"}),
    "bytes of RAM": (convolution, {"ram": 256}),
    "bytes of flash": (convolution, {"flash": 256}),
    "operators that onnx2c cannot compile": (
        lambda _: parse("(uint8[9] x) => (uint8[] y) { y = ImageDecoder(x) }"),
        {},
    ),
    "its folder has no such file": (without_its_weights, {}),
    "Git LFS pointer": (pointer, {}),
    "--quantized-io found no input": (convolution, {"quantized_io": True}),
    "--weights-file cannot serve": (lambda _: parse(FAR_APART), {"weights_file": True}),
    "unknown CPU": (convolution, {"cpu": "stm32f407"}),
}


@pytest.mark.parametrize("words", re.findall(r"^\| `([^`]*)` \|", PAGE, re.MULTILINE))
def test_a_quoted_refusal(words, tmp_path):
    model, options = CAUSES[words]
    with pytest.raises(onnx2c.CompileError, match=words):
        onnx2c.compile_model(model(tmp_path / "model.onnx"), tmp_path / "out", **options)
