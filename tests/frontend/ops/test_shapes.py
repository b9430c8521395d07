import itertools

import numpy as np
import pytest
from frontend.evaluation import assert_computes, ints, normal, status_of, trace
from frontend.single_nodes import check_node, node_model

from onnx2c.errors import CompileError

X = normal(2, 3, 4)
INT64 = np.iinfo(np.int64)


@pytest.mark.parametrize("shape", [(-1,), (0, -1), (4, 0, 2), (-1, 1, 6)])
def test_reshape(shape):
    check_node("Reshape", X, ints(*shape))


def test_reshape_of_nothing():
    check_node("Reshape", normal(0, 4), ints(4, 0), allowzero=1)
    check_node("Reshape", normal(0, 4), ints(-1, 2))


@pytest.mark.parametrize("axes", [(0,), (-1, 0), (4, 1, -3)])
def test_unsqueeze_and_squeeze(axes):
    check_node("Unsqueeze", X, ints(*axes))
    check_node("Squeeze", np.expand_dims(X, axes), ints(*axes))


@pytest.mark.parametrize(
    ("operator", "operand", "problem"),
    [
        ("Unsqueeze", (1, -4), "one axis twice"),
        ("Unsqueeze", (4,), "outside a tensor of rank 4"),
        ("Squeeze", (1,), "size is 3 and not 1"),
        ("ReduceSum", (-4,), "outside a tensor of rank 3"),
        ("Reshape", (5, -1), "numbers of elements"),
        ("Reshape", (-1, -1), "-1 twice"),
        ("Reshape", (-2, -12), "negative size"),
        ("Expand", (5,), "cannot take another"),
        ("Tile", (1, -1, 1), "negative size"),
        ("Pad", (0, 0, -3, 0, 0, -3), "negative size"),
    ],
)
def test_bad_operand_is_refused_if_constant_and_a_status_if_not(operator, operand, problem):
    inputs = [X, ints(*operand)]
    with pytest.raises(CompileError, match=problem):
        trace(node_model(operator, inputs, given=1))
    assert status_of(node_model(operator, inputs, given=2), inputs, default_max=8) == "BAD_VALUE"


def test_run_time_slice_agrees_with_python_everywhere():
    places = [INT64.min, -4, -1, 0, 2, 3, INT64.max]
    cases = []
    for n, start, end, step in itertools.product([0, 3], places, places, [INT64.min, -2, -1, 1, 2, INT64.max]):
        x = normal(n)
        first = max(start, -n)  # ONNX clamps a start into the tensor even when it steps backwards
        cases.append(([x, ints(start), ints(end), ints(0), ints(step)], [x[first:end:step]]))
    assert_computes(node_model("Slice", cases[0][0], given=5, symbolic=1), cases, dim={"x0_0": (0, 5)})


@pytest.mark.parametrize(
    "operands", [([1], [INT64.max]), ([-1, 0], [INT64.min, -1], [2, 1], [-2, 1]), ([-3], [100], [-1]), ([2], [1], [1])]
)
def test_slice(operands):
    check_node("Slice", X, *(ints(*values) for values in operands))


def test_attribute_forms_of_old_opsets():
    check_node("Slice", X, starts=[1], ends=[-1], axes=[2], opset=9)
    check_node("Pad", X, pads=[0, 1, 0, 0, 0, 2], value=1.5, opset=10)
    check_node("Split", X, split=[1, 3], axis=2, outputs=2, opset=11)
    check_node("Unsqueeze", X, axes=[0, 4], opset=11)
    check_node("ReduceSum", X, axes=[1], keepdims=0, opset=11)
    check_node("TopK", X, k=2, outputs=2, opset=9)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    check_node("Pad", X, ints(1, 2, 0, 1), np.float32(7), ints(-1, 1), mode=mode)
    check_node("Pad", normal(5), ints(-1, 2), mode=mode, expected=[np.pad(normal(5)[1:], (0, 2), mode)])
    check_node("Pad", normal(3), ints(7, 8), mode=mode, expected=[np.pad(normal(3), (7, 8), mode)])


def test_concat_and_split():
    check_node("Concat", X, normal(2, 0, 4), X[:, :1], X, axis=-2, data=4)
    check_node("Split", X, ints(1, 0, 3), axis=-1, outputs=3)
    check_node("Split", normal(2, 7), axis=1, num_outputs=3, outputs=3)


def test_repetition():
    check_node("Expand", normal(3, 1), ints(2, 1, 4))
    check_node("Expand", normal(1, 3), ints(0, 1))
    check_node("Tile", X, ints(2, 1, 3))


@pytest.mark.parametrize(("upper", "k"), [(1, 0), (0, -1), (1, 2), (0, 100)])
def test_trilu(upper, k):
    check_node("Trilu", X, np.int64(k), upper=upper)


def test_rearrangement():
    check_node("DepthToSpace", normal(1, 8, 2, 3), blocksize=2)
    check_node("DepthToSpace", normal(1, 8, 2, 3), blocksize=2, mode="CRD")
    check_node("SpaceToDepth", normal(1, 2, 4, 6), blocksize=2)
    check_node("ReverseSequence", X, ints(3, 2), batch_axis=0, time_axis=1)
    check_node("OneHot", ints(0, -1, 7, 2), np.int64(4), np.float32([2, 5]), axis=0)
    check_node("Flatten", X, axis=-1)


@pytest.mark.parametrize(
    "operands",
    [
        ints(2, 11, 3),
        ints(5, -5, -4),
        ints(3, 3, 1),
        ints(3, 0, 1),
        np.float32([0, 1, 0.3]),
        np.int16([-3e4, 3e4, 2e4]),
    ],
)
def test_range(operands):
    check_node("Range", *operands, data=0)


def test_generators():
    check_node("ConstantOfShape", ints(2, 0, 3), data=0)
    check_node("EyeLike", normal(3, 4), k=1)
    check_node("Shape", X, start=-2)
    check_node("Size", X)
