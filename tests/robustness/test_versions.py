"""Operators whose meaning or defaults change between opsets, at each side of the change, against ONNX Runtime."""

import numpy as np
import pytest
from support import oracle, parse

from onnx2c.compiler import optimized_program
from onnx2c.frontend.load.model_file import load_model
from onnx2c.ir.evaluate import run_program
from onnx2c.options import Options

CONSTANTS = """<float[4] scales = {1, 1, 1.7, 0.6}, float[4] up = {1, 1, 1.5, 2.5}, float[0] none = {}, float one = {1},
    float zero = {0}, float[2] two = {0.5, 2}, float[4] four = {1, 2, 3, 4}, float[1, 4] roi = {0.2, 0.4, 2.9, 1.5},
    int64[1] first = {0}, int64[3] at = {-1, 0, 2}, int64[1] three = {3}, int64[2] keep = {0, -1}, int64[0] empty = {},
    int64[8] pads = {0, 0, 1, 2, 0, 0, -1, 1}, float[1, 1, 2, 2] grid = {-0.9, 0.3, 1.1, 0.5}>"""

CASES = [
    ((11, 13), "y = Softmax (x)"),
    ((11, 13), "y = LogSoftmax <axis = 2> (x)"),
    ((11, 13), "y = Hardmax <axis = 1> (x)"),
    ((7, 10), "y = Clip <min = -0.5> (x)"),
    ((11, 13), "y = Clip (x, one, zero)"),
    ((7,), 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 1.5, 2.5]> (x)'),
    ((9,), "y = Upsample (x, up)"),
    ((10,), "y = Resize (x, scales)"),
    ((10,), 'y = Resize <mode = "linear"> (x, scales)'),
    ((11, 13, 19), "y = Resize (x, none, scales)"),
    ((11,), 'y = Resize <coordinate_transformation_mode = "tf_half_pixel_for_nn"> (x, none, scales)'),
    ((10, 16), "y = RoiAlign <output_height = 2, output_width = 2> (x, roi, first)"),
    ((16, 20), "y = GridSample (x, grid)"),
    ((11,), "y = OneHot (at, three, two)"),
    ((11, 13), "y = ReduceSum (x)"),
    ((13,), "y = ReduceSum <noop_with_empty_axes = 1> (x, empty)"),
    ((18,), "y = ReduceSumSquare <noop_with_empty_axes = 1> (x, empty)"),
    ((18,), "a, y = Split <axis = 3, num_outputs = 2> (x)"),
    ((7, 14), "y = Reshape (x, keep)"),
    ((7, 13), "y = Squeeze (x)"),
    ((7,), "y = Slice <starts = [-3], ends = [1000], axes = [3]> (x)"),
    ((7,), 'y = Pad <mode = "edge", pads = [0, 0, 1, 2, 0, 0, -1, 1]> (x)'),
    ((11, 19), 'y = Pad <mode = "reflect"> (x, pads)'),
    ((21,), "y = GroupNormalization <num_groups = 2> (x, four, four)"),
    ((10, 19, 22), "y = AveragePool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x)"),
    ((8, 12), "a, i = MaxPool <kernel_shape = [2, 2], storage_order = 1> (x) y = Cast <to = 1> (i)"),
    ((12,), "a, m = Dropout (x) y = Cast <to = 1> (m)"),
    ((17, 20), "u = Constant <value_ints = [4]> () v = Unsqueeze (x, u) y = DFT (v)"),
]


@pytest.mark.parametrize(("opset", "nodes"), [(opset, nodes) for opsets, nodes in CASES for opset in opsets])
def test_version(opset, nodes):
    model = parse(f"(float[1, 4, 3, 5] x) => (float y) {CONSTANTS} {{ {nodes} }}", opset)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    inputs = [np.random.default_rng(0).standard_normal((1, 4, 3, 5)).astype(np.float32)]
    (got,), (want,) = run_program(optimized_program(load_model(model).model, Options()), inputs), oracle(model, inputs)
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5, strict=True)
