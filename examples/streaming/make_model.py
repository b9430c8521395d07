"""Writes smoother.onnx: the mean of the last 8 samples of a stream that arrives 4 samples at a time."""

from pathlib import Path

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
smoother (float[1, 1, 4] chunk, float[1, 1, 7] history) => (float[1, 1, 4] smooth, float[1, 1, 7] next_history)
<int64[1] start = {4}, int64[1] end = {11}, int64[1] axis = {2}>
{
    recent = Concat <axis = 2> (history, chunk)
    smooth = AveragePool <kernel_shape = [8]> (recent)
    next_history = Slice (recent, start, end, axis)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), Path(__file__).with_name("smoother.onnx"))
