"""TensorFlow Lite models. `file` reads one, and `translation` restates it as ONNX by the definitions in `ops/`."""
