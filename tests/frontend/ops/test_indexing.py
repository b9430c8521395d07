import numpy as np
import pytest
from frontend.evaluation import ints, normal, status_of, trace
from frontend.single_nodes import check_node, node_model

from onnx2c.errors import CompileError

X = normal(3, 4)
REPEATS = np.float32([[2, 1, 2, 0], [0, 0, 0, 3], [2, 1, 2, 0]])


def test_gather():
    check_node("Gather", X, ints(0, -1, 3, -4).reshape(2, 2), axis=1)
    check_node("Gather", X, np.int32(-2))
    check_node("GatherElements", X, ints(0, -1, 2, 1).reshape(2, 2), axis=1)
    check_node("GatherND", X, ints(0, -1, 2, 1).reshape(2, 2))
    check_node("GatherND", X, ints(0, -1, 2).reshape(3, 1), batch_dims=1)


@pytest.mark.parametrize("indices", [ints(0, 2, 1, 3).reshape(2, 2), ints(-1, -2, -3)])
def test_evenly_spaced_indices_need_no_table(indices):
    check_node("Gather", X, indices, axis=1)
    (node,) = trace(node_model("Gather", [X, indices], given=1, axis=1)).graph.nodes
    assert len(node.body.buffers) == 1


@pytest.mark.parametrize("reduction", ["add", "mul", "min", "max"])
def test_scatter_combines_repeated_indices(reduction):
    check_node("ScatterElements", X, ints(1, 1, -1, 0).reshape(2, 2), normal(2, 2), axis=1, reduction=reduction)
    check_node("ScatterND", X, ints(2, 0, -1).reshape(3, 1), REPEATS, reduction=reduction)


@pytest.mark.parametrize("index", [3, -4, 2**32, -(2**63)])
@pytest.mark.parametrize("operator", ["Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"])
def test_bad_index_is_a_status(operator, index):
    updates = {"ScatterElements": [normal(1, 1)], "ScatterND": [normal(1, 4)]}.get(operator, [])
    inputs = [X, ints(index).reshape(1, 1), *updates]
    assert status_of(node_model(operator, inputs, given=3), inputs) == "BAD_INDEX"


def test_bad_constant_index_is_refused():
    with pytest.raises(CompileError, match="index -4 is outside an axis of size 3"):
        trace(node_model("Gather", [X, ints(0, -4)], given=1))


@pytest.mark.parametrize("name", ["Sum", "Mean", "Prod", "Min", "Max", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
def test_reduce(name):
    x = abs(normal(2, 3, 4))
    check_node(f"Reduce{name}", x, ints(-1, 0), keepdims=0)
    check_node(f"Reduce{name}", x, ints(2))


def test_reduce_corner_cases():
    check_node("ReduceSum", X, ints(), noop_with_empty_axes=1)
    check_node("ReduceMax", X, ints())
    check_node("ReduceMin", normal(2, 0), ints(1))
    check_node("ReduceMax", X > 1, ints(0))
    check_node("ReduceMean", ints(1, 2, -9, 2).reshape(2, 2), ints(1))
    check_node("ReduceLogSumExp", X * 1000, ints(1))


@pytest.mark.parametrize("operator", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_position_of_ties(operator, last):
    check_node(operator, REPEATS, axis=-1, keepdims=last, select_last_index=last)


@pytest.mark.parametrize(("axis", "exclusive", "reverse"), [(0, 0, 0), (-1, 1, 0), (1, 0, 1), (0, 1, 1)])
def test_cumulative_sum(axis, exclusive, reverse):
    check_node("CumSum", X, np.int32(axis), exclusive=exclusive, reverse=reverse)


@pytest.mark.parametrize(("axis", "largest", "k"), [(0, 1, 2), (-1, 0, 3), (1, 1, 0)])
def test_top_k_keeps_the_order_of_ties(axis, largest, k):
    check_node("TopK", REPEATS, ints(k), axis=axis, largest=largest, outputs=2)


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_unique(axis, is_sorted):
    check_node("Unique", REPEATS, axis=axis, sorted=is_sorted, outputs=4)


def test_selection_by_value():
    check_node("NonZero", REPEATS)
    check_node("NonZero", np.zeros(3, bool))
    check_node("Compress", X, np.array([False, True, True]), axis=1)
    check_node("Compress", X, np.array([True, False, False, False, True]))


@pytest.mark.parametrize(("centred", "most"), [(0, 3), (1, 2**62), (0, 0)])
def test_non_max_suppression(centred, most):
    random = np.random.default_rng(1)
    boxes, scores = random.random((2, 8, 4), np.float32), random.random((2, 2, 8), np.float32).round(1)
    limits = ints(most), np.float32([0.2]), np.float32([0.3])
    check_node("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred, data=2)
