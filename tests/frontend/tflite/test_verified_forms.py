"""What `verify` says where LiteRT's own kernel is no reference."""

import pytest
from frontend.tflite.test_converted_forms import running_sums
from tflite_files import Graph, lstm

from onnx2c.cli.main import main


def verify(contents, folder, *flags):
    (folder / "m.tflite").write_bytes(contents)
    return main(["verify", str(folder / "m.tflite"), "--samples=2", *flags])


def test_quantized_negations_and_comparisons_agree(tmp_path):
    net = Graph("int8")
    a, b = (net.input(50, dtype="int16", span=span) for span in ((-1, 1), (-3, 3)))
    negated = net.op("NEG", net.input(50, span=(-1, 3)), span=(-3, 1))
    assert verify(net.file(negated, net.op("GREATER", a, b, dtype="bool")), tmp_path) == 0


def coarse_lstm():
    net = Graph("int8")
    return net.file(lstm(net, net.input(1, 2, 3), 3, 4, cell_bits=8, shape=[1, 2, 4]), infers_shapes=False)


@pytest.mark.parametrize("build", [coarse_lstm, lambda: running_sums("Flex", [-1, 5])], ids=["LSTM", "lists"])
def test_no_mismatch_is_reported_without_a_sound_kernel(tmp_path, capsys, build):
    assert verify(build(), tmp_path, "--default-max=2") == 1
    assert "LiteRT has no sound kernel" in capsys.readouterr().err
