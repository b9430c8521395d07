"""How fast a board's clock runs, by the host's own."""

from __future__ import annotations

import itertools
import time
from typing import NamedTuple

from onnx2c.verify.port.link import Link

WRAP = 1 << 32
_WATCHED_SECONDS = 0.5  # A counter of 24 bits at 48 MHz wraps within that.
_BETWEEN_READINGS = 0.01
_LEAST_READINGS = 8


class ClockReading(NamedTuple):
    ticks: int
    seconds: float
    doubt: float  # The board read its clock within so many seconds of `seconds`.


def ticks_per_second(link: Link) -> float | None:
    """None if the clock stands still, counts down, or wraps before its 32 bits are used."""
    readings = [_reading(link)]
    while readings[-1].seconds - readings[0].seconds < _WATCHED_SECONDS or len(readings) < _LEAST_READINGS:
        time.sleep(_BETWEEN_READINGS)
        readings.append(_reading(link))
    steps = [(later.ticks - earlier.ticks) % WRAP for earlier, later in itertools.pairwise(readings)]
    if max(steps) >= WRAP // 2 or not any(steps):
        return None
    # A reading that needed a retry is less certain, so the rate is taken between the best at each end.
    quarter = len(readings) // 4
    first = min(range(quarter), key=lambda k: readings[k].doubt)
    last = min(range(len(readings) - quarter, len(readings)), key=lambda k: readings[k].doubt)
    return sum(steps[first:last]) / (readings[last].seconds - readings[first].seconds) or None


def _reading(link: Link) -> ClockReading:
    before = time.monotonic()
    ticks = link.clock()
    after = time.monotonic()
    return ClockReading(ticks, (before + after) / 2, (after - before) / 2)
