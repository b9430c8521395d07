"""Settings of Python's garbage collector, for a process that exists to run one command."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 1_000_000  # Compiling MobileNetV1 for a Cortex-M4 makes fewer.


def collect_seldom() -> None:
    """A compilation makes many objects and few cycles, so searching them is a fifth of its time and frees little."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would search them all again as it exits.
