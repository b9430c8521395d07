"""Tell the user what long work is doing, and what to beware of."""

from __future__ import annotations

import sys
import time


def warn(*warnings: str) -> None:
    for warning in warnings:
        print(f"onnx2c: warning: {warning}", file=sys.stderr)


class Progress:
    """A line on standard error for each change, so that logs read well too."""

    def __init__(self) -> None:
        self._start, self._last = time.monotonic(), ""

    def __call__(self, text: str) -> None:
        elapsed = time.monotonic() - self._start
        if text != self._last:
            print(f"[{elapsed:3.0f} s] {text}", file=sys.stderr, flush=True)
        self._last = text
