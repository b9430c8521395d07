"""The domain ai.onnx.ml. Where its specification is silent, these do as ONNX Runtime does."""

from onnx2c.frontend.ops.ml import encoders, linear, preprocessing, support_vectors, trees

__all__ = ["encoders", "linear", "preprocessing", "support_vectors", "trees"]
