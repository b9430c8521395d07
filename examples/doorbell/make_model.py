"""Writes doorbell.onnx, which says whether half a second of audio at 8 kHz holds a high tone and then a low one.

It is an ordinary model of a whole window. Its weights are set by formula, where a real model's would be trained.
"""

from pathlib import Path

import numpy as np
import onnx

FRAME, STEP, FRAMES, TAPS = 256, 128, 30, 3
BANDS = [(0, 18), (18, 24), (24, 29), (29, 35), (35, 129)]  # in bins of 31.25 Hz
DING, DONG = 3, 1  # the bands around 1,000 Hz and 660 Hz

MODEL = f"""
<ir_version: 8, opset_import: ["": 17]>
doorbell (float[1, {FRAME + (FRAMES - 1) * STEP}] audio) => (float[1, 1] ringing)
<int64 step = {{{STEP}}}, int64[1] last = {{-1}}, float floor = {{1e-3}}, float[1] bias = {{-16}}>
{{
    signal = Unsqueeze (audio, last)
    spectrum = STFT (signal, step, window)
    power = ReduceSumSquare <axes = [-1], keepdims = 0> (spectrum)
    bands = MatMul (power, filters)
    floored = Add (bands, floor)
    levels = Log (floored)
    shares = Softmax (levels)
    by_band = Transpose <perm = [0, 2, 1]> (shares)
    steady = Conv (by_band, tones)
    heard = Relu (steady)
    features = Flatten (heard)
    score = Gemm (features, order, bias)
    ringing = Sigmoid (score)
}}
"""

filters = np.zeros((FRAME // 2 + 1, len(BANDS)))
for band, (first, end) in enumerate(BANDS):
    filters[first:end, band] = 1

tones = np.full((2, len(BANDS), TAPS), -1 / TAPS)  # 1 where one band has all the power for three frames
tones[0, DING] = tones[1, DONG] = 1 / TAPS

half = (FRAMES - TAPS + 1) // 2
order = np.kron(np.eye(2), np.full(half, 10 / half)).reshape(-1, 1)  # the ding comes first, and the dong second

model = onnx.parser.parse_model(MODEL)
for name, array in {"window": np.hanning(FRAME), "filters": filters, "tones": tones, "order": order}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(array.astype(np.float32), name))
onnx.save(model, Path(__file__).with_name("doorbell.onnx"))
