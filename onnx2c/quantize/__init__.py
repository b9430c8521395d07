"""Turn a float model into an int8 one with ONNX Runtime, and measure what that costs in accuracy."""
