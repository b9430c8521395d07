"""A picture as the bytes that a camera would give."""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.stages.images import LUMA
from onnx2c.frontend.stages.resizing import RGB565_MAXIMA, RGB565_SHIFTS, RGB_OF_YUV, YUV_OF_BLACK
from onnx2c.ir.dtypes import UINT8, Array


def as_frame(picture: Array, camera_format: str) -> Array:
    """`picture` is rows of red, green and blue from 0 to 255."""
    if camera_format == "gray":
        levels = picture @ np.array([LUMA]).T
    elif camera_format == "yuyv":
        yuv = picture @ np.linalg.inv(RGB_OF_YUV).T + YUV_OF_BLACK
        shared = (yuv[:, ::2, 1:] + yuv[:, 1::2, 1:]) / 2
        levels = np.stack([yuv[..., 0], shared.reshape(yuv.shape[:2])], axis=2)
    elif camera_format.startswith("rgb565"):
        words = (np.rint(picture / 255 * RGB565_MAXIMA).astype(int) << RGB565_SHIFTS).sum(axis=2, keepdims=True)
        levels = words.astype(">u2" if camera_format == "rgb565be" else "<u2").view(UINT8)
    else:
        levels = picture if camera_format == "rgb888" else picture[..., ::-1]
    return np.asarray(np.clip(np.rint(levels), 0, 255), UINT8)
