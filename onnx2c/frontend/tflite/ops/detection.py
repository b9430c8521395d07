"""The post-processing of an SSD detector."""

from __future__ import annotations

import numpy as np

from onnx2c.frontend.tflite.emit import Held, OnnxValue, cast, node, nodes, part, reshape, value_of
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import FLOAT, INT64, Array


@op("TFLite_Detection_PostProcess", is_custom=True)
def detection_post_process(
    encodings: TfliteOperand,
    predictions: TfliteOperand,
    anchors: TfliteOperand,
    *,
    max_detections: int,
    max_classes_per_detection: int,
    num_classes: int,
    nms_score_threshold: float,
    nms_iou_threshold: float,
    y_scale: float,
    x_scale: float,
    h_scale: float,
    w_scale: float,
    detections_per_class: int = 100,
    use_regular_nms: bool = False,
) -> list[Held]:
    """Rows beyond the count of detections are zero."""
    background = predictions.extent(2) - num_classes
    require(background in (0, 1) and max_detections > 0, "its numbers of classes or detections are not valid")
    require(0 < max_classes_per_detection <= num_classes, "its max_classes_per_detection is not valid")
    boxes = _corners(encodings, anchors, np.array([y_scale, x_scale, h_scale, w_scale], FLOAT))
    scores = part(node("Squeeze", predictions.real, [0]), 1, background)  # [boxes, classes]
    just_below = np.nextafter(np.float32(nms_score_threshold), np.float32(-np.inf))  # a score may equal the threshold

    def survivors(by_class: OnnxValue, most: int) -> OnnxValue:
        """Rows of 0, a class and a box."""
        operands = (node("Unsqueeze", x, [0]) for x in (boxes, by_class))
        return node(
            "NonMaxSuppression", *operands, [most], np.array([nms_iou_threshold], FLOAT), np.array([just_below])
        )

    if use_regular_nms:
        by_class = node("Transpose", scores)
        found = part(survivors(by_class, min(detections_per_class, max_detections)), 1, 1)
        ranked = node("Pad", node("GatherND", by_class, found), [0, max_detections], -np.inf)
        best, order = nodes("TopK", [ranked, [max_detections]], [FLOAT, INT64])
        classes, chosen = (_picked(node("Gather", found, k, axis=1), order, max_detections) for k in (0, 1))
        each = 1
    else:
        found = survivors(reshape(node("ReduceMax", scores, [1]), [1, -1]), max_detections)
        chosen = _picked(node("Gather", found, 2, axis=1), node("Range", 0, max_detections, 1), max_detections)
        each = max_classes_per_detection
        best, classes = nodes("TopK", [node("Gather", scores, chosen), [each]], [FLOAT, INT64])
    count = node("Min", node("Shape", found, end=1), [max_detections])
    is_found = reshape(node("Range", 0, max_detections, 1) < count, [-1, 1, 1])

    def rows(x: Held, shape: list[int], *last: int) -> OnnxValue:
        kept = node("Expand", node("Where", is_found, reshape(x, [max_detections, *shape]), 0.0), [1, each, 1])
        unused = max_detections * (max_classes_per_detection - each)
        return reshape(node("Pad", reshape(kept, [-1, *last]), [0, unused], None, [0]), [1, -1, *last])

    return [
        rows(node("Gather", boxes, chosen), [1, 4], 4),
        rows(cast(classes, FLOAT), [each, 1]),
        rows(best, [each, 1]),
        cast(count, FLOAT),
    ]


def _corners(encodings: TfliteOperand, anchors: TfliteOperand, scales: Array) -> OnnxValue:
    """Boxes are given as shifts and log-sizes relative to anchors, which are (y, x, height, width)."""
    relative, anchor = part(node("Squeeze", encodings.real, [0]), 1, 0, 4) / scales, anchors.real
    size = part(anchor, 1, 2)
    centre = part(relative, 1, 0, 2) * size + part(anchor, 1, 0, 2)
    half = node("Exp", part(relative, 1, 2)) * size * 0.5
    return node("Concat", centre - half, centre + half, axis=1)


def _picked(values: OnnxValue, positions: OnnxValue, room: int) -> OnnxValue:
    """Zero for a position up to `room` beyond the end."""
    return node("Gather", node("Pad", values, [0, room]), value_of(positions))
