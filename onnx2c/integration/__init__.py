"""What CMake, PlatformIO and Zephyr share. Nothing here is public, and nothing imports onnx until a model changes."""
