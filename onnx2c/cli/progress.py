"""Tell the user what long work is doing, and what to beware of."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterable
from typing import TypeVar

_Item = TypeVar("_Item")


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

    def over(self, text: str, items: Iterable[_Item], total: int) -> Iterable[_Item]:
        """On a terminal, a bar under the line shows how many of the items are done."""
        from tqdm import tqdm  # no build needs it

        self(text)
        yield from tqdm(items, total=total, leave=False, disable=None, delay=1)
