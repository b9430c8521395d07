"""Changes from one ONNX model to another, which the options ask for before it is traced."""
