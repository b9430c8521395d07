"""The definitions of TensorFlow Lite's operators, a file for each family. Importing them fills the registry."""

from onnx2c.frontend.tflite.ops import (  # noqa: F401
    bitwise,
    control,
    detection,
    elementwise,
    generators,
    indexing,
    layers,
    lists,
    moves,
    recurrent,
    reductions,
    scatters,
    selection,
    signal_features,
    signal_frames,
    spectra,
    stablehlo,
)
