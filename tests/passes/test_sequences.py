"""Recurrent layers and spectrograms keep no more of a sequence than is read."""

import numpy as np
import pytest
from hopping import hops_of
from onnx import numpy_helper
from support import Built, compiled, oracle, parse

from onnx2c.ir.layers import Conv, Spectrum
from onnx2c.ir.nodes import Loop

STEPS, HIDDEN = 50, 8


def with_weights(text, **shapes):
    model, rng = parse(text), np.random.default_rng(0)
    arrays = {name: rng.normal(0, 0.4, shape).astype(np.float32) for name, shape in shapes.items()}
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    return model


def two_layers(steps, direction, read):
    count = 1 + (direction == "bidirectional")
    text = f"""(float[{steps}, 1, 1] x) => (float[1, {count * HIDDEN}] y)
        <int64[3] flat = {{0, 1, {HIDDEN}}}, int64[3] joined = {{0, 1, {count * HIDDEN}}}, int64 read = {{{read}}}> {{
        first = LSTM<hidden_size = {HIDDEN}>(x, w1, r1)
        between = Reshape(first, flat)
        second = GRU<hidden_size = {HIDDEN}, direction = "{direction}">(between, w2, r2)
        every = Reshape(second, joined)
        y = Gather(every, read)
    }}"""
    second = (count, 3 * HIDDEN, HIDDEN)
    return with_weights(text, w1=(1, 4 * HIDDEN, 1), r1=(1, 4 * HIDDEN, HIDDEN), w2=second, r2=second)


def nodes_of(compilation, kind):
    return [node for node in compilation.plan.program.graph.walk() if isinstance(node, kind)]


def assert_right(model, folder, *shapes, **options):
    built = Built(model, folder, **options)
    for shape in shapes:
        x = np.random.default_rng(1).standard_normal(shape).astype(np.float32)
        np.testing.assert_allclose(built.outputs(x)[0], oracle(model, [x])[0], rtol=1e-4, atol=1e-4)
    return built.compilation


@pytest.mark.parametrize("steps", [STEPS, "n"])
def test_stacked_layers_run_in_step_and_keep_one(steps, tmp_path):
    options, lengths = ({"dim": {"n": (1, STEPS)}}, [1, 7]) if steps == "n" else ({}, [STEPS])
    compilation = assert_right(two_layers(steps, "forward", -1), tmp_path, *((n, 1, 1) for n in lengths), **options)
    assert [len(loop.stacked) for loop in nodes_of(compilation, Loop)] == [0]
    assert compilation.manifest["arena_bytes"] < 4 * STEPS * HIDDEN


def test_a_backward_layer_stops_at_the_step_that_is_read(tmp_path):
    compilation = assert_right(two_layers(STEPS, "bidirectional", -1), tmp_path, (STEPS, 1, 1))
    loops = [(loop.counter.bounds[1], len(loop.stacked)) for loop in nodes_of(compilation, Loop)]
    assert loops == [(STEPS, 1), (1, 0)]


def test_a_step_in_the_middle_is_still_there(tmp_path):
    assert_right(two_layers(STEPS, "reverse", 20), tmp_path, (STEPS, 1, 1))


@pytest.mark.parametrize(
    ("power", "is_folded"),
    [
        ("y = ReduceSumSquare<keepdims = 0>(bins, last)", True),
        ("size = ReduceL2<keepdims = 0>(bins, last)  y = Pow(size, two)", True),
        ("re, im = Split<axis = 3, num_outputs = 2>(bins)  a = Mul(re, re)  b = Pow(im, two)  y = Add(b, a)", True),
        ("re, im = Split<axis = 3, num_outputs = 2>(bins)  a = Mul(re, re)  b = Mul(im, re)  y = Add(b, a)", False),
    ],
)
def test_a_power_spectrogram_holds_no_complex_bins(power, is_folded, tmp_path):
    text = f"""(float[1, 403, 1] x) => (y) <int64 step = {{20}}, int64[1] last = {{3}}, float two = {{2}}> {{
        bins = STFT(x, step, window)  {power}
    }}"""
    compilation = assert_right(with_weights(text, window=64), tmp_path, (1, 403, 1))
    assert [layer.is_power for layer in nodes_of(compilation, Spectrum)] == [is_folded]


@pytest.mark.parametrize(
    "product", ["y = MatMul(power, bank)", "t = Transpose<perm = [0, 2, 1]>(power)  y = MatMul(knab, t)"]
)
def test_mel_bands_are_made_a_frame_at_a_time(product):
    model = parse(
        f"""(float[1, 8000, 1] x) => (y)
        <int64 step = {{160}}, int64 length = {{400}}, int64 bands = {{20}}, int64 rate = {{16000}}, float low = {{20}},
         float high = {{7600}}, int64[1] last = {{3}}, int64[1] start = {{0}}, int64[1] end = {{-1}},
         int64[1] frames = {{1}}> {{
        window = HannWindow(length)
        all = STFT(x, step, window)
        bins = Slice(all, start, end, frames)
        power = ReduceSumSquare<keepdims = 0>(bins, last)
        bank = MelWeightMatrix(bands, length, rate, low, high)
        knab = Transpose(bank)
        {product}
    }}"""
    )
    manifest = compiled(model, cpu="cortex-m4").manifest
    assert manifest["arena_bytes"] < 4 * (8000 + 48 * 20 + 3 * 400)
    assert manifest["weight_bytes"] < 4 * 201 * 20 / 2


def test_a_spectrogram_between_quantised_tensors(tmp_path):
    text = """(float[1, 96, 1] x) => (y) <int64 step = {16}, float scale = {0.125}, int8 zero = {0}> {
        levels = QuantizeLinear(x, scale, zero)
        signal = DequantizeLinear(levels, scale, zero)
        bins = STFT(signal, step, window)
        y = QuantizeLinear(bins, scale, zero)
    }"""
    assert_right(with_weights(text, window=32), tmp_path, (1, 96, 1))


BASIS = np.fft.rfft(np.diag(np.hamming(32)), axis=0)[:, None]
PADDED = "Conv<strides = [12], pads = [16, 16]>"
TWO_CONVOLUTIONS = f"re = {PADDED}(x, real)  im = {PADDED}(x, sines)"


@pytest.mark.parametrize(
    ("parts", "error", "layers"),
    [
        ("both = Conv<strides = [16]>(x, stacked)  re, im = Split<axis = 1, num_outputs = 2>(both)", 0, [Spectrum]),
        (TWO_CONVOLUTIONS, 0, [Spectrum]),
        (TWO_CONVOLUTIONS, 1e-3, [Conv, Conv]),
    ],
)
@pytest.mark.parametrize("result", ["a = Mul(re, re)  b = Mul(im, im)  y = Add(a, b)", "y = Sub(re, im)"])
def test_a_convolution_with_a_fourier_basis_is_an_fft(parts, error, layers, result, tmp_path):
    weights = {"real": BASIS.real, "sines": error - BASIS.imag, "stacked": np.vstack([BASIS.real, BASIS.imag])}
    model = parse(f"(float[2, 1, n] x) => (y) {{ {parts}  {result} }}")
    model.graph.initializer.extend(numpy_helper.from_array(np.float32(w), name) for name, w in weights.items())
    compilation = assert_right(model, tmp_path, (2, 1, 100), (2, 1, 37), dim={"n": (32, 100)})
    assert [type(layer) for layer in nodes_of(compilation, Conv | Spectrum)] == layers
    assert all(layer.is_power == ("Mul" in result) for layer in nodes_of(compilation, Spectrum))


def test_causal_fourier_filters_hop_with_no_delay(tmp_path):
    model = parse("(float[1, 1, n] x) => (y) { y = Conv<strides = [8], pads = [24, 0]>(x, real) }")
    model.graph.initializer.append(numpy_helper.from_array(np.float32(BASIS.real), "real"))
    built, x = Built(model, tmp_path, hop="n=8"), np.random.default_rng(2).standard_normal((1, 1, 80), np.float32)
    frames = [outcome.outputs[0] for outcome in built.run(*hops_of(x, 2, 8))]
    np.testing.assert_allclose(np.concatenate(frames, axis=2), oracle(model, [x])[0], atol=1e-5)
    assert nodes_of(built.compilation, Spectrum)
