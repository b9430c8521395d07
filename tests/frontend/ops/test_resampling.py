"""Resize, and the operators that sample at coordinates from data."""

import itertools

import numpy as np
import pytest
from frontend.evaluation import integers, normal
from frontend.single_nodes import Fed, check, evaluate

from onnx2c.errors import CompileError
from onnx2c.ir.evaluate import RunError

IMAGE = normal(1, 2, 5, 6)
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [{"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")]
MODES += [{"mode": "linear"}, {"mode": "cubic"}, {"mode": "cubic", "exclude_outside": 1, "cubic_coeff_a": -0.5}]


@pytest.mark.parametrize(("transform", "mode"), list(itertools.product(TRANSFORMS, MODES)))
def test_resize(transform, mode):
    settings = {"coordinate_transformation_mode": transform, **mode}
    check("Resize", Fed(IMAGE, (2,)), None, np.float32([1, 1, 2, 3]), **settings)
    check("Resize", Fed(IMAGE, (3,)), None, np.float32([1, 1, 1.7, 0.6]), **settings)
    check("Resize", Fed(IMAGE), None, None, np.array([1, 2, 8, 4]), **settings)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode):
    check("Resize", Fed(normal(1, 1, 12, 9)), None, None, np.array([1, 1, 5, 4]), mode=mode, antialias=1)


def test_crop_and_resize():
    region, sizes = np.float32([0, 0, 0.2, -0.3, 1, 1, 0.9, 1.2]), np.array([1, 2, 4, 7])
    settings = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    check("Resize", Fed(IMAGE), Fed(region), None, sizes, mode="linear", **settings)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_opsets(mode):
    check("Resize", Fed(IMAGE), np.float32([1, 1, 0.7, 1.5]), mode=mode, opset=10)
    check("Upsample", Fed(IMAGE), np.float32([1, 1, 2.5, 2]), mode=mode, opset=9)
    check("Upsample", Fed(IMAGE), scales=[1.0, 1.0, 2.0, 3.0], mode=mode, opset=7)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_resize_of_integers(dtype):
    check("Resize", Fed(integers(dtype, 1, 2, 5, 6)), None, np.float32([1, 1, 2, 2]), mode="linear")


def test_an_unknown_mode_is_refused():
    with pytest.raises(CompileError, match="mode 'lanczos'"):
        evaluate("Resize", Fed(IMAGE), None, np.float32([1, 1, 2, 2]), mode="lanczos")


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    grid = Fed(normal(1, 4, 7, 2) * 1.5)
    check("GridSample", Fed(IMAGE), grid, mode=mode, padding_mode=padding, align_corners=corners)


def test_a_grid_far_outside_reads_zeros():
    grid = np.float32([1e30, -1e30, -3e9, 3e9]).reshape(1, 1, 2, 2)
    assert not evaluate("GridSample", Fed(IMAGE), Fed(grid))[0].any()


@pytest.mark.parametrize("corners", [0, 1])
def test_affine_grid(corners):
    check("AffineGrid", Fed(normal(2, 3, 4)), np.array([2, 1, 3, 2, 4]), align_corners=corners)


BOXES = np.float32([[0, 0, 5, 4], [1.3, -2, 8, 2.6], [3, 3, 3, 3], [4, 3, 1, 1]])


@pytest.mark.parametrize(("opset", "mode", "ratio"), list(itertools.product([10, 16], ["avg", "max"], [0, 2])))
def test_roi_align(opset, mode, ratio):
    inputs = Fed(normal(2, 2, 5, 6)), Fed(BOXES[:3]), Fed(np.array([0, 1, 1]))
    check("RoiAlign", *inputs, opset=opset, mode=mode, sampling_ratio=ratio, output_height=2, output_width=3)


@pytest.mark.parametrize(("boxes", "image", "status"), [(BOXES[:1], 1, "BAD_INDEX"), (BOXES[:1] * 1e9, 0, "BAD_VALUE")])
def test_roi_align_checks_its_regions(boxes, image, status):
    with pytest.raises(RunError, match=status):
        evaluate("RoiAlign", Fed(IMAGE), Fed(boxes), Fed(np.array([image])))


def test_max_roi_pool():
    regions = np.insert(BOXES, 0, [0, 1, 1, 0], axis=1)
    check("MaxRoiPool", Fed(normal(2, 2, 5, 6)), Fed(regions), pooled_shape=[2, 3], spatial_scale=0.9, opset=21)
