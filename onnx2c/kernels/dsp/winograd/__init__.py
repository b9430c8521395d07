"""Winograd's F(2x2, 3x3) on the DSP extension."""

from onnx2c.kernels.dsp.winograd.conv import kernels

__all__ = ["kernels"]
