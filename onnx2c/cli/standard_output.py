"""Write a command's standard output in full, or say that it could not be."""

from __future__ import annotations

import contextlib
import io
import os
import sys
from collections.abc import Iterator

from onnx2c.errors import CompileError


@contextlib.contextmanager
def checked_output() -> Iterator[None]:
    """What is printed within is written at the end, where a failure cannot be mistaken for another."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            yield
    finally:
        if text := printed.getvalue():
            _write(text)


def _write(text: str) -> None:
    stream = sys.stdout
    if stream is None:
        raise CompileError("standard output is closed. Send it to a file or a terminal.")
    if not isinstance(stream, io.TextIOWrapper):
        stream.write(text)
        return
    # Names may hold letters that the encoding lacks.
    rest = memoryview(text.replace("\n", os.linesep).encode(stream.encoding, "backslashreplace"))
    try:
        stream.flush()
        while rest:  # with PYTHONUNBUFFERED, a write may take only a part
            rest = rest[stream.buffer.write(rest) :]
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again as it exits
        raise CompileError(
            f"cannot write to standard output: {error.strerror}. What was written is incomplete; make room, and run it "
            "again."
        ) from None
