"""The stages between a sensor and a model, and between the model and a decision. Each is plain ONNX."""
