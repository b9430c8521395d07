"""Writes vibration.onnx: the change from each sample to the next, and its RMS, for a recording of any length."""

from pathlib import Path

import onnx

MODEL = """
<ir_version: 8, opset_import: ["": 17]>
vibration (float[1, 1, samples] signal) => (float[1, 1, changes] change, float rms)
<float[1, 1, 2] difference = {-1, 1}>
{
    change = Conv (signal, difference)
    power = Mul (change, change)
    mean = ReduceMean <keepdims = 0> (power)
    rms = Sqrt (mean)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), Path(__file__).with_name("vibration.onnx"))
