"""The `onnx2c` command."""
