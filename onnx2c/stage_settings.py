"""The values of the options that describe a camera, and the pixels that a model was trained on."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from onnx2c.errors import UsageError, quoted

_PIXEL_BYTES = {"gray": 1, "rgb888": 3, "bgr888": 3, "rgb565": 2, "rgb565be": 2, "yuyv": 2}
CAMERA_FORMATS = ", ".join(_PIXEL_BYTES)
DETECTORS = ("yolov5", "yolov8", "fomo")
FITS = ("crop", "stretch", "pad")
PIXELS_FORMS = "0..1, -1..1, 0..255, imagenet, or 0..1:mean=R,G,B:std=R,G,B, and add :bgr for that order"

_IMAGENET_MEANS = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATIONS = (0.229, 0.224, 0.225)
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:e[-+]?[0-9]+)?"


@dataclass(frozen=True)
class Pixels:
    """Black is `low` and white is `high`. Then each channel loses its mean, and is divided by its deviation."""

    low: float
    high: float
    means: tuple[float, ...] = (0.0,)  # one for all channels, or one for each in the model's order
    deviations: tuple[float, ...] = (1.0,)
    is_bgr: bool = False

    @classmethod
    def parse(cls, value: object) -> Pixels:
        base, *parts = re.sub(r"[\s()\[\]]", "", str(value).lower()).replace("\N{MINUS SIGN}", "-").split(":")
        malformed = UsageError(f"{quoted(str(value))} is not understood. Write {PIXELS_FORMS}.")
        is_bgr = "bgr" in parts
        parts = [part for part in parts if part != ("bgr" if is_bgr else "rgb")]
        if base == "imagenet" and not parts:
            order = -1 if is_bgr else 1
            return cls(0.0, 1.0, _IMAGENET_MEANS[::order], _IMAGENET_DEVIATIONS[::order], is_bgr)
        ends = re.fullmatch(rf"({_NUMBER})\.\.({_NUMBER})", base)
        found = [re.fullmatch(rf"(mean|std)=({_NUMBER}|{_NUMBER},{_NUMBER},{_NUMBER})", part) for part in parts]
        lists = {match[1]: tuple(map(float, match[2].split(","))) for match in found if match}
        if not ends or len(lists) < len(parts):
            raise malformed
        pixels = cls(float(ends[1]), float(ends[2]), lists.get("mean", (0.0,)), lists.get("std", (1.0,)), is_bgr)
        if not all(map(math.isfinite, (pixels.low, pixels.high, *pixels.means, *pixels.deviations))):
            raise malformed
        if pixels.low == pixels.high or min(pixels.deviations) <= 0:
            raise UsageError(f"{quoted(str(value))} has an empty range, or a deviation that is not positive.")
        least, most = sorted((pixels.low, pixels.high))
        if not all(least <= mean <= most for mean in lists.get("mean", ())):
            raise UsageError(
                f"a mean of {quoted(str(value))} lies outside {base}. Write the range that it is a mean of."
            )
        return pixels

    def __str__(self) -> str:
        parts = [f"{self.low!r}..{self.high!r}"]
        if self.means != (0,):
            parts.append(f"mean={','.join(map(repr, self.means))}")
        if self.deviations != (1,):
            parts.append(f"std={','.join(map(repr, self.deviations))}")
        return ":".join([*parts, "bgr"] if self.is_bgr else parts)


@dataclass(frozen=True)
class Camera:
    format: str
    width: int
    height: int

    @classmethod
    def parse(cls, value: object) -> Camera:
        text = re.sub(r"\s", "", str(value).lower())
        found = re.fullmatch(r"(\w+):([1-9][0-9]{0,3})[x*\N{MULTIPLICATION SIGN}]([1-9][0-9]{0,3})", text)
        if not found or found[1] not in _PIXEL_BYTES:
            raise UsageError(f"{quoted(str(value))} is not like rgb565be:320x240. The formats are: {CAMERA_FORMATS}.")
        camera = cls(found[1], int(found[2]), int(found[3]))
        if camera.format == "yuyv" and camera.width % 2:
            raise UsageError(f"yuyv holds pixels in pairs, so its width cannot be {camera.width}. Write WIDTHxHEIGHT.")
        return camera

    @property
    def pixel_bytes(self) -> int:
        return _PIXEL_BYTES[self.format]

    @property
    def row_bytes(self) -> int:
        return self.width * self.pixel_bytes

    def __str__(self) -> str:
        return f"{self.format}:{self.width}x{self.height}"
