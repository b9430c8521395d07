"""Estimated times, and the warning for a model that misses the fast paths. Each remedy is tried."""

import numpy as np
import onnx
import pytest
from networks import Network
from support import compiled, parse

from onnx2c.cli.main import main


def convolution(dtype):
    net = Network(dtype, seed=0)
    return net.model(net.conv(net.input(1, 16, 16, 16), 16, [3, 3]))


def test_soft_float_is_named_and_integers_cure_it():
    (warning,) = compiled(convolution("float32"), cpu="cortex-m3").warnings
    assert "floats in software" in warning and "Conv node" in warning and "onnx2c quantize" in warning
    assert not compiled(convolution("float32"), cpu="cortex-m4").warnings
    assert not compiled(convolution("int8"), cpu="cortex-m3").warnings


def test_a_quantised_model_is_not_told_to_quantise():
    model = parse("""(float[1,4,40,40] x) => (float[1,4,40,40] y)
        <float s = {0.1}, int8 z = {0}, float[4] ones = {1, 1, 1, 1}> {
        levels = QuantizeLinear(x, s, z)  real = DequantizeLinear(levels, s, z)
        n = InstanceNormalization(real, ones, ones)  q = QuantizeLinear(n, s, z)  y = DequantizeLinear(q, s, z) }""")
    (warning,) = compiled(model, cpu="cortex-m0").warnings
    assert "InstanceNormalization" in warning and "no form in integers" in warning and "onnx2c quantize" not in warning
    (warning,) = compiled(model, cpu="cortex-m0", only_output="real").warnings
    assert "Pass integers with --quantized-io" in warning
    assert not compiled(model, cpu="cortex-m0", only_output="real", quantized_io=True).warnings


def test_a_variable_width_is_named_and_pinning_cures_it():
    model = convolution("int8")
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "width"
    model.graph.output[0].type.tensor_type.ClearField("shape")
    (warning,) = compiled(model, cpu="cortex-m4", dim="width=8..16").warnings
    assert "--dim" in warning
    assert not compiled(model, cpu="cortex-m4", dim="width=16").warnings


def test_a_node_with_no_kernel_is_named_and_dropping_it_cures_it():
    model = parse("""(float[4000] x) => (float[4000] y, float[4000] sorted, int64[4000] order) {
        y = Relu(x)
        k = Constant <value_ints = [4000]> ()
        sorted, order = TopK(y, k)
    }""")
    (warning,) = compiled(model, cpu="cortex-m4").warnings
    assert "plain loops" in warning and "TopK" in warning
    assert not compiled(model, cpu="cortex-m4", only_output="y").warnings


@pytest.mark.parametrize("clock", ["80M", "80 MHz", "80e6", "80,000,000", "0.08GHz"])
def test_inspect_gives_cycles_shares_and_milliseconds(clock, tmp_path, capsys):
    onnx.save(model := convolution("int8"), path := tmp_path / "model.onnx")
    assert not main(["inspect", str(path), "--cpu=cortex-m4", f"--clock={clock}"])
    cycles, said = round(compiled(model, cpu="cortex-m4").plan.cycles), capsys.readouterr().out
    assert f"about {cycles:,} cycles, or {cycles / 80e3:.3f} ms at 80 MHz" in said
    shares = [float(word[:-1]) for word in said.split() if word.endswith("%")]
    assert np.isclose(sum(shares), 100, atol=0.3)


def test_a_clock_with_no_unit_is_questioned(capsys):
    with pytest.raises(SystemExit):
        main(["inspect", "model.onnx", "--clock=80"])
    assert "80MHz" in capsys.readouterr().err
