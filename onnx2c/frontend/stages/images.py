"""How a model takes an image: its layout, the part of a picture that it sees, and the values of its pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnx2c.errors import CompileError
from onnx2c.ir.dtypes import Array
from onnx2c.options import Options
from onnx2c.stage_settings import Pixels

LUMA = (0.299, 0.587, 0.114)  # of red, green and blue, from BT.601
_YOLO_GREY = 114


class Extent(NamedTuple):
    height: int
    width: int


@dataclass(frozen=True)
class ImageLayout:
    extent: Extent
    channels: int
    has_channels_first: bool
    shape: tuple[int, ...]  # of the input

    @classmethod
    def of(cls, shape: Sequence[int]) -> ImageLayout | None:
        """None unless the shape is that of one grey or colour image."""
        axes = list(shape)
        if len(axes) == 4 and axes[0] == 1:
            del axes[0]
        if len(axes) == 2:
            axes.append(1)
        if len(axes) == 3 and axes[2] in (1, 3) and min(axes[:2]) > 3:
            return cls(Extent(axes[0], axes[1]), axes[2], False, tuple(shape))
        if len(axes) == 3 and axes[0] in (1, 3) and min(axes[1:]) > 3:
            return cls(Extent(axes[1], axes[2]), axes[0], True, tuple(shape))
        return None


class ImageRegion(NamedTuple):
    top: int
    left: int
    extent: Extent

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.top + self.extent.height), slice(self.left, self.left + self.extent.width)


class Framing(NamedTuple):
    """The region `seen` of a picture is resized to the region `filled` of the model's input."""

    seen: ImageRegion
    filled: ImageRegion

    @classmethod
    def of(cls, picture: Extent, model: Extent, fit: str) -> Framing:
        return cls(
            _centred(model, picture) if fit == "crop" else ImageRegion(0, 0, picture),
            _centred(picture, model) if fit == "pad" else ImageRegion(0, 0, model),
        )


def _centred(shape: Extent, within: Extent) -> ImageRegion:
    """The largest region with the proportions of `shape`."""
    ratio = min(within.height / shape.height, within.width / shape.width)
    extent = Extent(max(round(shape.height * ratio), 1), max(round(shape.width * ratio), 1))
    return ImageRegion((within.height - extent.height) // 2, (within.width - extent.width) // 2, extent)


class Taps(NamedTuple):
    """For each position along an axis of a bilinear resize, the two that it reads and the weight of the second."""

    first: Array
    second: Array
    weight: Array

    @classmethod
    def of(cls, start: int, old: int, new: int) -> Taps:
        """Pixels have their centres at halves, and the edges repeat, as in OpenCV."""
        place = np.clip((np.arange(new) + 0.5) * old / new - 0.5, 0, old - 1)
        first = np.floor(place).astype(np.int32)
        return cls(start + first, start + np.ceil(place).astype(np.int32), place - first)


def channel_mix(pixels: Pixels, channels: int) -> Array:
    """A row for each channel of the model, with its shares of red, green and blue."""
    if channels == 1:
        return np.array([LUMA])
    return np.eye(3)[::-1] if pixels.is_bgr else np.eye(3)


def gains_and_offsets(pixels: Pixels, channels: int) -> tuple[Array, Array]:
    """What turns a level from 0 to 255 into the model's real value. Each has one element, or one for each channel."""
    means, deviations = np.broadcast_arrays(np.array(pixels.means), np.array(pixels.deviations))
    if len(means) > channels:
        raise CompileError("--pixels has a mean or a deviation for each colour, and the model takes grey. Give one.")
    return (pixels.high - pixels.low) / 255 / deviations, (pixels.low - means) / deviations


def padding_level(options: Options) -> int:
    """YOLO is trained on pictures with grey borders."""
    return _YOLO_GREY if options.detect in ("yolov5", "yolov8") else 0
