"""Tell the formats of models apart. It imports nothing, as build systems ask before any package is installed."""


def is_tflite(start: bytes) -> bool:
    """From a file's first bytes, whatever it is called."""
    return start[4:8] == b"TFL3"
