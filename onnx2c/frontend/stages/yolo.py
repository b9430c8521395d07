"""The boxes of a YOLO head, as Ultralytics finds them: the best class of each candidate, then suppression by class."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx2c.errors import CompileError
from onnx2c.frontend.stages.assembly import Joint, StageOperand
from onnx2c.frontend.stages.images import Extent
from onnx2c.frontend.tflite.emit import OnnxValue, cast, node, part, reshape
from onnx2c.ir.dtypes import FLOAT, INT32

_CLASS_SPACING = 7680.0  # pixels between the boxes of two classes, so that they never overlap
_MOST_FRACTION = 4.0  # no centre of a head that counts in fractions of the image lies beyond this


class Detections(NamedTuple):
    boxes: OnnxValue  # left, top, right and bottom, in the model's pixels
    scores: OnnxValue
    classes: OnnxValue
    class_count: int


def yolo_boxes(
    head: StageOperand, port: Joint, extent: Extent, has_objectness: bool, threshold: float, overlap: float, most: int
) -> Detections:
    """YOLOv5 has objectness, and a row for each candidate. YOLOv8 has a column for each."""
    _, rows, columns = port.shape or ()
    fields, candidates, axis = (columns, rows, 2) if has_objectness else (rows, columns, 1)
    first_class = 5 if has_objectness else 4
    if not isinstance(fields, int) or fields <= first_class or (isinstance(candidates, int) and candidates < fields):
        raise CompileError(
            f"{port.describe()} is not that head. yolov5 takes [1, boxes, 5 + classes], and yolov8 takes "
            "[1, 4 + classes, boxes], as later versions and YOLOv5u have it. Decode any other with --after."
        )

    def field(start: int, end: int) -> OnnxValue:
        """It is cut anew for each reader, while it is still integers, so that no copy of the head is made."""
        return head.as_real(part(head.value, axis, start, end))

    def as_rows(x: OnnxValue) -> OnnxValue:
        return x if has_objectness else node("Transpose", x, perm=[0, 2, 1])

    levels = part(head.value, axis, first_class, fields)
    best = node("ArgMax", cast(levels, INT32) if head.levels else levels, axis=axis)
    scores = head.as_real(node("GatherElements", part(head.value, axis, first_class, fields), best, axis=axis))
    scores = reshape(scores * field(4, 5) if has_objectness else scores, [-1])
    classes = reshape(best, [-1])
    # Exports to .tflite count in fractions of the image, and nothing in a file says so. Candidates span the image.
    is_in_fractions = node("ReduceMax", field(0, 1), keepdims=0) < _MOST_FRACTION
    unit = node("Where", is_in_fractions, np.array([extent.width, extent.height] * 2, FLOAT), 1.0)
    apart = reshape(cast(classes, FLOAT), [1, -1, 1]) * np.array([_CLASS_SPACING] * 2 + [0, 0], FLOAT)
    chosen = node(
        "NonMaxSuppression",
        as_rows(field(0, 4)) * unit + apart,
        reshape(scores, [1, 1, -1]),
        [most],
        np.array([overlap], FLOAT),
        np.array([threshold], FLOAT),
        center_point_box=1,
    )
    kept = node("Gather", chosen, 2, axis=1)
    boxes = node("Gather", node("Squeeze", as_rows(field(0, 4)), [0]), kept) * unit
    centres, halves = part(boxes, 1, 0, 2), part(boxes, 1, 2, 4) * 0.5
    corners = node("Concat", centres - halves, centres + halves, axis=1)
    return Detections(corners, node("Gather", scores, kept), node("Gather", classes, kept), fields - first_class)
