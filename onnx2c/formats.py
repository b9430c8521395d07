"""Tell the formats of models apart. It imports nothing, as build systems ask before any package is installed."""

C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".inc")


def is_tflite(start: bytes) -> bool:
    """A file's first bytes decide this, whatever it is called."""
    return start[4:8] == b"TFL3"


def is_onnx(start: bytes) -> bool:
    """ONNX has no mark. Its writers start with a small IR version, and then one of the model's next fields."""
    return len(start) > 2 and start[0] == 0x08 and start[1] < 0x20 and start[2] in b"\x12\x1a\x22\x28\x32\x3a"
