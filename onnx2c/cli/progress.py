"""Tell the user what long work is doing."""

from __future__ import annotations

import sys
import time

_QUIET_SECONDS = 1.0


class Progress:
    """Lines on standard error, from when the work has taken long enough to wonder about."""

    def __init__(self) -> None:
        self._start, self._last = time.monotonic(), ""

    def __call__(self, text: str) -> None:
        elapsed = time.monotonic() - self._start
        if text != self._last and elapsed >= _QUIET_SECONDS:
            print(f"[{elapsed:3.0f} s] {text}", file=sys.stderr, flush=True)
        self._last = text
