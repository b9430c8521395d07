"""Writes gauge.onnx and retrained.onnx: a battery's charge in percent, from its volts and amperes, in int8.

The two have one graph. Their weights and scales stand for training on new cells, and then on aged ones.
"""

from pathlib import Path

import onnx

MODEL = """
<ir_version: 9, opset_import: ["": 19]>
gauge (int8[1, 2] readings) => (int8[1, 1] charge)
<float in_scale = {0.02}, float w_scale = {1.0}, float out_scale = {OUT_SCALE}, int8 lowest = {-128},
 int8[2, 1] levels = {100, PER_AMPERE}, float[1] bias = {-320.0}>
{
    x = DequantizeLinear (readings, in_scale, lowest)
    w = DequantizeLinear (levels, w_scale)
    y = Gemm (x, w, bias)
    charge = QuantizeLinear (y, out_scale, lowest)
}
"""

for name, per_ampere, out_scale in ("gauge", "10", "0.5"), ("retrained", "30", "0.4"):
    text = MODEL.replace("PER_AMPERE", per_ampere).replace("OUT_SCALE", out_scale)
    onnx.save(onnx.parser.parse_model(text), Path(__file__).with_name(f"{name}.onnx"))
