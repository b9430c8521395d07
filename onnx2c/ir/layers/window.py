"""Which positions of an input each position of a result reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onnx2c.ir.dims import Dim, Shape, at_most
from onnx2c.ir.dtypes import Array


@dataclass(frozen=True)
class Window:
    """Along one axis, output `o` reads the inputs `o * stride + tap * dilation - before` for each tap.

    Any of those that lie outside the input, on either side, are padding. `before` is not negative.

    The window of a layer has no more to it. That of a Map in a stream may be slower than its output, as in an
    upsampling: its first tap is `(o * stride - before) // repeat`, and `before` may be negative.
    """

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    repeat: int = 1

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def may_pad(self, inputs: Dim, outputs: Dim) -> bool:
        """Whether it may reach past either end of an axis with these extents."""
        return self.before != 0 or not at_most((outputs - 1) * self.stride + self.span, inputs)


def taps_of(
    x: Array, rows: Window, columns: Window, result: Shape, padding: float, size: Callable[[Dim], int]
) -> Iterator[Array]:
    """For each tap in row-major order, what every position of the result reads there."""
    padded = np.pad(x, [(0, 0), (0, 1), (0, 1), (0, 0)], constant_values=padding)
    reach = []
    for axis, window in ((1, rows), (2, columns)):
        starts = np.arange(size(result[axis])) * window.stride - size(window.before)
        at = np.arange(window.taps)[:, None] * window.dilation + starts
        reach.append(np.where((at >= 0) & (at < x.shape[axis]), at, -1))
    for row_taps in reach[0]:
        for column_taps in reach[1]:
            yield padded[:, row_taps[:, None], column_taps]
