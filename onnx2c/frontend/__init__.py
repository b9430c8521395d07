"""From an ONNX file to a program of primitives."""
