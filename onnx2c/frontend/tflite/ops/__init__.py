"""The definitions of TensorFlow Lite's operators, a file for each family. Importing them fills the registry."""

from onnx2c.frontend.tflite.ops import (  # noqa: F401
    control,
    detection,
    elementwise,
    indexing,
    layers,
    moves,
    recurrent,
    reductions,
    signal_features,
    signal_frames,
)
