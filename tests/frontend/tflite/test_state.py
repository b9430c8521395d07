"""Variables, and the branches and loops that they pass through, over consecutive runs of the C."""

import numpy as np
import pytest
from frontend.tflite.agreement import assert_close, built, check_runs, evaluated
from tflite_files import (
    RELU,
    Graph,
    LiteRt,
    add_to,
    counted_loop,
    dense,
    handle,
    lstm,
    streaming_convolution,
    svdf,
    with_total,
)

from onnx2c import CompileError
from onnx2c.ir.layers import Conv


@pytest.mark.parametrize(("dtype", "first"), [("int8", None), ("int8", 0), ("float32", None)])
def test_resource_variable(tmp_path, dtype, first):
    manifest = check_runs(streaming_convolution(dtype, first), tmp_path, self_test=True).manifest
    assert len(manifest["inputs"]) == len(manifest["outputs"]) == len(manifest["state"]) == 1


def test_stateless_runs_start_from_the_first_values(tmp_path):
    program = check_runs(streaming_convolution("int8"), tmp_path, 3, stateless=True)
    assert program.manifest["state_bytes"] == 0 and "state" not in program.compilation.summary


def test_the_summary_tells_of_the_state(tmp_path):
    assert "m_state_t keeps 1 variable" in built(streaming_convolution("int8"), tmp_path).compilation.summary


@pytest.mark.parametrize(
    ("dtype", "shape", "options"),
    [
        ("int8", (1, 1, 6), {"cell_bits": 14}),
        ("int8", (2, 5, 6), {"cell_clip": 0.7}),
        ("int8", (1, 4, 6), {"reach": 3.0}),  # its gates saturate
        ("float32", (2, 5, 6), {"cell_clip": 0.7}),
        ("float32", (5, 2, 6), {"time_major": True, "cell_clip": 0.0, "fused_activation_function": RELU}),
    ],
    ids=str,
)
def test_lstm(tmp_path, dtype, shape, options):
    net = Graph(dtype)
    batch = shape[options.get("time_major", 0)]
    program = check_runs(net.file(lstm(net, net.input(*shape), 6, 7, batch, **options)), tmp_path, steps=2)
    assert program.manifest["uses_float"] == (dtype == "float32")


def test_an_lstm_whose_result_has_another_scale_than_its_state(tmp_path):
    net = Graph("int8")
    y = lstm(net, net.input(1, 5, 6), 6, 7)
    consistent = net.file(y)
    levels = net.own.tensors[net.own.operators[-1].inputs[18]].quantization
    levels.scale, levels.zeroPoint = [0.006], [13]
    inputs = LiteRt(consistent).random_inputs(net.random)
    assert_close(built(net.file(y), tmp_path).outputs(*inputs)[:1], LiteRt(consistent).run(inputs), steps=2)


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_svdf(tmp_path, dtype):
    net = Graph(dtype)
    check_runs(net.file(svdf(net, net.input(2, 6), 6, 4, batch=2)), tmp_path)


def test_a_first_value_may_be_computed(tmp_path):
    net = Graph("int8")
    x, start = net.input(4), net.subgraph()
    first = start.op("QUANTIZE", start.constant([1, -2, 0.5, 3], "float32"), levels=net.levels_of(x))
    start.append("ASSIGN_VARIABLE", [handle(start, "last"), first], [])
    net.append("CALL_ONCE", [], [], init_subgraph_index=start.index)
    before = net.op("READ_VARIABLE", handle(net, "last"), levels=net.levels_of(x), shape=[4])
    net.append("ASSIGN_VARIABLE", [handle(net, "last"), x], [])
    check_runs(net.file(before), tmp_path, 3)


def test_a_branch_assigns_only_when_it_is_taken(tmp_path):
    net = with_total()
    then, otherwise = net.subgraph(), net.subgraph()
    indices = {
        "then_subgraph_index": then.gives(add_to(then, handle(then, "total"), then.input(3))),
        "else_subgraph_index": otherwise.gives(otherwise.op("NEG", otherwise.input(3), shape=[3])),
    }
    y = net.op("IF", net.input(1, dtype="bool"), net.input(3), **indices)
    check_runs(net.file(y, net.op("READ_VARIABLE", handle(net, "total"), shape=[3])), tmp_path)


def test_a_loop_carries_values_and_variables(tmp_path):
    program = check_runs(counted_loop(), tmp_path)
    assert any(isinstance(node, Conv) for node in program.compilation.plan.program.graph.walk())  # constant weights


def test_a_variable_that_nothing_set_starts_as_a_real_zero(tmp_path):
    """As in TensorFlow Lite Micro. LiteRT refuses to read one."""
    net = Graph("int8")
    x = net.input(2)
    before = net.op("READ_VARIABLE", handle(net, "last"), levels=net.levels_of(x), shape=[2])
    net.append("ASSIGN_VARIABLE", [handle(net, "last"), x], [])
    outcomes = built(net.file(before, infers_shapes=False), tmp_path).run([[1, 2]], [[3, 4]])
    assert_close([outcome.outputs[0] for outcome in outcomes], list(np.int8([[net.levels_of(x)[1]] * 2, [1, 2]])), 0)


def test_an_integer_lstm_with_peepholes_is_refused():
    net = Graph("int8")
    y = lstm(net, dense(net, net.input(1, 2, 3), 3, 3, keep_num_dims=True), 3, 4)
    net.own.operators[-1].inputs[9:12] = [net.weights(4) for _ in range(3)]
    with pytest.raises(CompileError, match=r"UNIDIRECTIONAL_SEQUENCE_LSTM operator 't0_\d+': .* peepholes"):
        evaluated(net.file(y, infers_shapes=False), [])
