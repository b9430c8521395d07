"""The activations that an operator may have fused into it."""

from __future__ import annotations

from tflite import ActivationFunctionType as Fused

from onnx2c.frontend.tflite.emit import OnnxValue, clip, node
from onnx2c.frontend.tflite.operand import require
from onnx2c.ir.dtypes import FLOAT

_CLAMPS = {Fused.RELU: (0, None), Fused.RELU_N1_TO_1: (-1, 1), Fused.RELU6: (0, 6)}


def activated(x: OnnxValue, function: int) -> OnnxValue:
    """Most kernels can only clamp, and ignore any other function. Such a file does not mean what it says."""
    require(function == Fused.NONE or function in _CLAMPS, "its fused activation is not a clamp")
    if function == Fused.RELU and x.dtype == FLOAT:
        return node("Relu", x)
    return clip(x, *_CLAMPS[function]) if function else x


def activated_in_cell(x: OnnxValue, function: int) -> OnnxValue:
    return node("Tanh", x) if function == Fused.TANH else activated(x, function)
