"""Kernels that TensorFlow Lite Micro has and LiteRT lacks, against the former, over consecutive runs."""

import numpy as np
import pytest
from ai_edge_litert.schema_py_generated import TensorType
from frontend.tflite.agreement import built
from tflite_files import Graph, lstm, svdf

runtime = pytest.importorskip("tflite_micro").runtime  # it is published for x86-64 Linux only


def check(net, outputs, samples, folder, steps=0, is_written=lambda results, k: True):
    contents = net.file(*outputs, infers_shapes=False)
    reference = runtime.Interpreter.from_bytes(contents, arena_size=2**20)
    for inputs, outcome in zip(samples, built(contents, folder).run(*samples), strict=True):
        for k, array in enumerate(inputs):
            reference.set_input(array, k)
        reference.invoke()
        results = [reference.get_output(k) for k in range(len(outputs))]
        for k in filter(lambda k: is_written(results, k), range(len(outputs))):
            assert (outcome.outputs[k].dtype, outcome.outputs[k].shape) == (results[k].dtype, results[k].shape)
            np.testing.assert_allclose(np.float64(outcome.outputs[k]), np.float64(results[k]), 0, steps, err_msg=str(k))


def noise(shape, dtype, runs=20, reach=None):
    random, most = np.random.default_rng(0), reach or np.iinfo(dtype).max
    return [[random.integers(-most, most, shape).astype(dtype)] for _ in range(runs)]


def custom(net, name, inputs, *results, **options):
    """Each result is a type and a shape."""
    outputs = [net.tensor(shape, dtype) for dtype, *shape in results]
    net.append(f"Signal{name}", inputs, outputs, **options)
    return outputs


def test_lstm_with_16_bit_activations(tmp_path):
    net = Graph("int16")
    check(net, [lstm(net, net.input(1, 4, 6), 6, 7, shape=[1, 4, 7])], noise((1, 4, 6), np.int16), tmp_path, 48)


@pytest.mark.parametrize("cell_bits", [8, 16])
def test_lstm_with_a_very_coarse_or_fine_cell(tmp_path, cell_bits):
    """Outside 9 to 15 bits, LiteRT leaves out the tanh of the cell state."""
    net = Graph("int8")
    y = lstm(net, net.input(1, 2, 6), 6, 7, cell_bits=cell_bits, shape=[1, 2, 7])
    check(net, [y], noise((1, 2, 6), np.int8, 3), tmp_path, 1)


def test_svdf_with_8_bit_state(tmp_path):
    net = Graph("int8")
    y = svdf(net, net.input(1, 6), 6, 4, kept="int8")
    net.own.tensors[y].shape = [1, 4]
    check(net, [y], noise((1, 6), np.int8), tmp_path, 1)


def test_cumsum_in_int8(tmp_path):
    net = Graph("int8")
    y = net.op("CUMSUM", net.input(2, 9, span=(-4, 4)), np.array(1), shape=[2, 9], span=(-15, 20))
    check(net, [y], noise((2, 9), np.int8, 2), tmp_path, 1)


def test_streams(tmp_path):
    net = Graph("int16")
    x, framing = net.plain_input(8), {"frame_size": 10, "frame_step": 4}
    stacking = {"num_channels": 8, "stacker_left_context": 2, "stacker_right_context": 1, "stacker_step": 3}
    outputs = [
        *custom(net, "Framer", [x], ("int16", 2, 10), ("bool",), prefill=True, **framing),
        *custom(net, "Framer", [x], ("int16", 2, 10), ("bool",), prefill=False, **framing),
        *custom(net, "Stacker", [x], ("int16", 32), ("bool",), **stacking),
        *custom(net, "Delay", [x], ("int16", 8), delay_length=11),
    ]
    outputs += custom(net, "OverlapAdd", outputs[:1], ("int16", 8), T=TensorType.INT16, frame_step=4)
    check(net, outputs, noise(8, np.int16), tmp_path, is_written=lambda results, k: k not in (2, 4) or results[k + 1])


@pytest.mark.parametrize(
    ("dtype", "length", "steps"),
    [("int16", 32, 0), ("int16", 64, 0), ("int16", 40, 3), ("int32", 32, 3), ("float32", 32, 0.1)],
)
@pytest.mark.slow
def test_transforms(tmp_path, dtype, length, steps):
    net, options = Graph(dtype), {"T": getattr(TensorType, dtype.upper()), "fft_length": length}
    bins = custom(net, "Rfft", [net.plain_input(2, 30)], (dtype, 2, length + 2), **options)
    outputs = bins + custom(net, "Irfft", bins, (dtype, 2, length), **options)
    check(net, outputs, noise((2, 30), dtype, 2, 20000), tmp_path, steps)


@pytest.mark.parametrize("clamping", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_features(tmp_path, clamping):
    """The front end of the micro_speech example, without its FFT."""
    net, random = Graph("int16"), np.random.default_rng(0)

    def table(values):
        return net.constant(values, "int16")

    x = custom(net, "Window", [net.plain_input(34), table(random.integers(0, 5000, 34))], ("int16", 34), shift=12)
    scaled, shift = custom(net, "FftAutoScale", x, ("int16", 34), ("int32",))
    powers = custom(net, "Energy", [scaled], ("uint32", 17), start_index=0, end_index=17)
    bands = [
        *map(table, random.integers(0, 4096, (2, 18))),
        table([1, 2, 4, 8, 12]),
        table([0, 2, 4, 8, 12]),
        table([1, 2, 4, 4, 5]),
    ]
    mel = custom(net, "FilterBank", powers + bands, ("uint64", 4), num_channels=4)
    roots = custom(net, "FilterBankSquareRoot", [*mel, shift], ("uint32", 4))
    rates = {"smoothing": 409, "alternate_smoothing": 983}
    rates |= {"one_minus_smoothing": 2**14 - 409, "alternate_one_minus_smoothing": 2**14 - 983}
    rates |= {"smoothing_bits": 10, "spectral_subtraction_bits": 14, "min_signal_remaining": 819, "num_channels": 4}
    cleaned = custom(
        net, "FilterBankSpectralSubtraction", roots, ("uint32", 4), ("uint32", 4), clamping=clamping, **rates
    )
    gained = custom(net, "PCAN", [*cleaned, table(random.integers(0, 3000, 125))], ("uint32", 4), snr_shift=6)
    logs = custom(net, "FilterBankLog", gained, ("int16", 4), input_correction_bits=3, output_scale=900)
    samples = [noise(34, np.int16, 1, reach)[0] for reach in [1, 2, 1, *(2**k - 1 for k in range(1, 16)), 5, 100]]
    check(
        net,
        [*x, scaled, shift, *powers, *roots, *cleaned, *gained, *logs],
        [[np.zeros(34, np.int16)], *samples],
        tmp_path,
    )
