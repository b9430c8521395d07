"""Where the inputs of some pixels lie, once they are ready to be multiplied."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from onnx2c.ir.dtypes import Array
from onnx2c.kernels.convolution import ConvShape


@dataclass(frozen=True)
class Strip:
    """It lies as [column][row tap][channel]. Steps count elements, and the gaps that they leave hold anything."""

    shape: ConvShape
    tap_step: int
    column_step: int
    pixel_step: int
    overlaps: bool  # whether neighbours share their columns
    is_copied: bool = True

    @classmethod
    def in_place(cls, shape: ConvShape) -> Strip:
        """The input row itself, for a shape that `has_patches_in_place`."""
        return cls(shape, shape.channels, shape.channels, shape.row.stride * shape.pitch, True, is_copied=False)

    @classmethod
    def copied(cls, shape: ConvShape, *, tap: int = 1, column: int = 1, pixel: int = 1) -> Strip:
        """Each step is a multiple of the number that is given for it."""
        row = shape.row
        tap_step = shape.channels + -shape.channels % tap
        column_step = shape.rows.taps * tap_step + -shape.rows.taps * tap_step % column
        shares_columns = row.dilation == 1 and row.stride <= row.taps and row.out_width > 1
        overlaps = shares_columns and row.stride * column_step % pixel == 0
        step = (row.stride if overlaps else row.taps) * column_step
        return cls(shape, tap_step, column_step, step + -step % pixel, overlaps)

    @property
    def patch(self) -> int:
        """The elements of a patch, with its gaps."""
        return self.shape.row.taps * self.column_step

    @property
    def joins_rows(self) -> bool:
        """Whether the patches of several rows can lie at one step from each other."""
        return not self.overlaps or self.patch == self.pixel_step

    def size(self, pixels: int) -> int:
        return (pixels - 1) * self.pixel_step + self.patch

    def columns(self, pixels: int) -> int:
        """The columns that one copy takes, for a run of so many pixels."""
        row = self.shape.row
        return (pixels - 1) * row.stride + row.taps if self.overlaps else row.taps

    def spread(self, filters: Array) -> Array:
        """From [filter, depth] to the layout of a patch, with zeros in its gaps."""
        column, tap, channel = np.indices((self.shape.row.taps, self.shape.rows.taps, self.shape.channels))
        patches = np.zeros((len(filters), self.patch), filters.dtype)
        patches[:, (column * self.column_step + tap * self.tap_step + channel).ravel()] = filters
        return patches
