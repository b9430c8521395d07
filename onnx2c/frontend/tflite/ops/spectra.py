"""The Fourier transform in float, and the ways from complex numbers back to real ones."""

from __future__ import annotations

from onnx2c.frontend.tflite.emit import Complex, OnnxValue, node, part
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.limits import MOST_LAYER_EXTENT


@op("RFFT2D")
def rfft_2d(x: TfliteOperand, lengths: TfliteOperand) -> Complex:
    """Its lengths must be constants."""
    is_valid = len(lengths.integers) == 2 and all(0 < length <= MOST_LAYER_EXTENT for length in lengths.integers)
    require(is_valid, "its lengths are not valid")
    rows, columns = lengths.integers
    bins = node("DFT", node("Unsqueeze", part(x.real, -2, 0, rows), [-1]), columns, -2, onesided=1)
    if rows > 1:
        bins = node("DFT", bins, rows, -3)
    return Complex(node("Gather", bins, 0, axis=-1), node("Gather", bins, 1, axis=-1))


@op("REAL")
def real_part(x: Complex) -> OnnxValue:
    return x.real


@op("IMAG")
def imaginary_part(x: Complex) -> OnnxValue:
    return x.imag


@op("COMPLEX_ABS")
def magnitude(x: Complex) -> OnnxValue:
    return node("Sqrt", x.real * x.real + x.imag * x.imag)
