"""The definitions of TensorFlow Lite's operators, a file for each family. Importing them fills the registry."""

from onnx2c.frontend.tflite.ops import control, detection, elementwise, indexing, layers, moves, recurrent, reductions

__all__ = ["control", "detection", "elementwise", "indexing", "layers", "moves", "recurrent", "reductions"]
