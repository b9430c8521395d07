"""Fourier transforms and filter banks."""

import numpy as np
import pytest
from frontend.evaluation import normal
from frontend.single_nodes import Fed, check, evaluate, one_node, traced

from onnx2c.ir.dims import upper
from onnx2c.ir.evaluate import repeats
from onnx2c.ir.nodes import Map


def as_parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], axis=-1)


@pytest.mark.parametrize("length", [1, 2, 7, 12, 50, 64])
@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft(length, parts, inverse):
    x = normal(2, 20, 3, parts)
    (y,) = evaluate("DFT", Fed(x, (0,)), np.array(length), np.array(1), inverse=inverse)
    expected = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j][:parts], length, axis=1)
    np.testing.assert_allclose(y, as_parts(expected), atol=1e-5)


@pytest.mark.parametrize("length", [9, 16])
@pytest.mark.parametrize("given", [np.array, lambda length: Fed(np.array(length))])
def test_one_sided_dft_and_back(length, given):
    x = normal(2, length, 1)
    (spectrum,) = evaluate("DFT", Fed(x), given(length), onesided=1)
    np.testing.assert_allclose(spectrum, as_parts(np.fft.rfft(x[..., 0])), atol=1e-5)
    np.testing.assert_allclose(evaluate("DFT", Fed(spectrum), given(length), onesided=1, inverse=1)[0], x, atol=1e-5)


def test_a_power_of_two_takes_n_log_n_steps():
    program = traced(one_node("DFT", [Fed(normal(1, 1024, 1))], onesided=1))
    maps = [node for node in program.graph.walk() if isinstance(node, Map)]
    assert sum(upper(node.result.size) * repeats(node.body) for node in maps) < 13 * 1024


@pytest.mark.parametrize(("parts", "onesided"), [(1, 0), (1, 1)])
def test_stft(parts, onesided):
    check("STFT", Fed(normal(2, 70, parts), (1,)), np.array(5), normal(16), onesided=onesided, atol=1e-4)
    check("STFT", Fed(normal(2, 70, parts)), np.array(8), None, np.array(20), onesided=onesided, atol=1e-4)


def test_mel_weight_matrix():
    check("MelWeightMatrix", *map(np.array, (40, 512, 16000)), *map(np.float32, (20, 7600)))
