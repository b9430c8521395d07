"""Read a model's file, and answer questions about the ONNX graph in it."""
