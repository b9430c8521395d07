import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import parse

from onnx2c.cli.main import main
from onnx2c.codegen.unit import TranslationUnit


@pytest.fixture
def cli(capsys):
    """Runs the command, and returns its status, its output and its errors."""

    def run(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as leaving:
            status = leaving.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def save(tmp_path):
    """Saves a model from its text. Each keyword is the shape of random weights, or an array."""

    def saved(text, file="net.onnx", **weights):
        model, generator = parse(text), np.random.default_rng(0)
        for name, given in weights.items():
            array = generator.normal(0, 0.3, given).astype(np.float32) if isinstance(given, tuple) else given
            model.graph.initializer.append(numpy_helper.from_array(array, name))
        onnx.save(model, tmp_path / file)
        return tmp_path / file

    return saved


@pytest.fixture
def cnn(save):
    return save(
        """(float[batch, 3, 16, 16] image) => (float[batch, 5] scores) {
            first = Conv<pads = [1, 1, 1, 1]>(image, w1)
            a = Relu(first)
            second = Conv<pads = [1, 1, 1, 1]>(a, w2)
            b = Relu(second)
            pooled = MaxPool<kernel_shape = [3, 3], strides = [3, 3]>(b)
            flat = Flatten(pooled)
            scores = Gemm<transB = 1>(flat, w3)
        }""",
        w1=(8, 3, 3, 3),
        w2=(8, 8, 3, 3),
        w3=(5, 200),
    )


@pytest.fixture
def images(tmp_path):
    np.save(tmp_path / "images.npy", np.random.default_rng(1).normal(size=(24, 3, 16, 16)))
    return tmp_path / "images.npy"


@pytest.fixture
def int8_cnn(cli, cnn, images):
    assert cli("quantize", cnn, "--data", images, "-o", cnn.with_name("int8.onnx"))[0] == 0
    return cnn.with_name("int8.onnx")


@pytest.fixture
def planted_fault(monkeypatch):
    """Call it with a node's name: its stored weights get one wrong value."""

    def plant(node):
        honest = TranslationUnit.constant

        def constant(unit, hint, array, *more, **named):
            if hint == "weights" and unit._owner.stem.endswith(f"_{node}"):
                array, middle = array.copy(), array.size // 2 - 1
                array.flat[middle] = -100 if array.flat[middle] > 0 else 100
            return honest(unit, hint, array, *more, **named)

        monkeypatch.setattr(TranslationUnit, "constant", constant)

    return plant
