"""The recurrent layers that only LiteRT has, and layers in float with int8 weights."""

import numpy as np
import pytest
from frontend.tflite.agreement import check, check_runs, evaluated
from tflite_files import OPTIMIZED, RELU, TANH, Graph, LiteRt, conv, dense

DEPTH, UNITS, BATCH, STEPS = 3, 4, 2, 5
CLIPS = {"fused_activation_function": TANH, "cell_clip": 0.6, "proj_clip": 0.1}


def lstm_operands(net, extras, dtype=None):
    """Its weights, its states and its factors of layer normalisation."""
    outputs = 2 if "projection" in extras else UNITS

    def gates(count, *shape, dtype=dtype):
        made = [net.weights(*shape, dtype=dtype) for _ in range(count)]
        return [None, *made[1:]] if "coupled" in extras else made

    weights = [*gates(4, UNITS, DEPTH), *(gates(4, UNITS) if "diagonal" in extras else gates(4, UNITS, outputs))]
    weights += gates(3, UNITS) if "peepholes" in extras else [None] * 3
    weights += gates(4, UNITS, dtype=None)
    weights += [net.weights(outputs, UNITS, dtype=dtype), net.weights(outputs)] if outputs != UNITS else [None] * 2
    norms = gates(4, UNITS, dtype=None) if "norms" in extras else [None] * 4
    return weights, [net.variable(BATCH, outputs), net.variable(BATCH, UNITS)], norms


def lstm(net, extras, dtype=None):
    weights, states, norms = lstm_operands(net, extras, dtype)
    x, options = net.input(BATCH, STEPS, DEPTH), {"diagonal_recurrent_tensors": "diagonal" in extras, **CLIPS}
    return net.op("UNIDIRECTIONAL_SEQUENCE_LSTM", x, *weights, *states, *norms, dtype="float32", **options)


def rnn_operands(net, dtype=None):
    weights = net.weights(UNITS, DEPTH, dtype=dtype), net.weights(UNITS, UNITS, dtype=dtype)
    return [*weights, net.weights(UNITS), net.variable(BATCH, UNITS)]


@pytest.mark.parametrize(
    "extras", ["coupled", "peepholes", "projection", "norms", "diagonal", "coupled peepholes projection norms"]
)
def test_lstm_with_extras(extras):
    net = Graph()
    check(net.file(lstm(net, extras)), stateless=True)


def test_single_steps_keep_their_state(tmp_path):
    net = Graph()
    x, (weights, states, norms) = net.input(BATCH, DEPTH), lstm_operands(net, "peepholes")
    y = net.op("LSTM", x, *weights, *states, *norms, **CLIPS)
    check_runs(net.file(y, net.op("RNN", x, *rnn_operands(net), fused_activation_function=RELU)), tmp_path, 4)


@pytest.mark.parametrize(("time_major", "merges"), [(False, False), (True, False), (True, True)])
def test_sequences_in_both_directions(time_major, merges):
    """With the batch first and merged outputs, LiteRT's LSTM reads beyond its state, so that is no reference."""
    net = Graph()
    x = net.input(*((STEPS, BATCH) if time_major else (BATCH, STEPS)), DEPTH)
    one_way = {"time_major": time_major, "fused_activation_function": TANH}
    both_ways = one_way | {"merge_outputs": merges, "count": 1 if merges else 2}
    (forwards, first, _), (backwards, second, _) = lstm_operands(net, ""), lstm_operands(net, "")
    results = [
        net.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *rnn_operands(net), **one_way),
        net.op("BIDIRECTIONAL_SEQUENCE_RNN", x, *rnn_operands(net), *rnn_operands(net), *[None] * 3, **both_ways),
        net.op("BIDIRECTIONAL_SEQUENCE_LSTM", x, *forwards, *backwards, *first, *second, *[None] * 9, **both_ways),
    ]
    check(net.file(*np.hstack(results).tolist()), stateless=True)


IN_FLOAT = {"dtype": "float32"}
HYBRID = {
    "CONV_2D": lambda n: conv(n, n.input(1, 4, 4, 3), 3, 5, dtype="int8"),
    "FULLY_CONNECTED": lambda n: dense(n, n.input(2, 8), 8, 5, "int8", axis=0),
    "FULLY_CONNECTED-int4": lambda n: dense(n, n.input(2, 8), 8, 5, "INT4", axis=0),
    "BATCH_MATMUL": lambda n: n.op("BATCH_MATMUL", n.input(2, 3, 4), n.weights(4, 5, dtype="int8"), **IN_FLOAT),
    "EMBEDDING_LOOKUP-int4": lambda n: n.op("EMBEDDING_LOOKUP", [2, 0], n.weights(3, 4, dtype="INT4"), **IN_FLOAT),
    "RNN": lambda n: n.op("RNN", n.input(BATCH, DEPTH), *rnn_operands(n, "int8"), **IN_FLOAT),
    "LSTM": lambda n: lstm(n, "", "int8"),
    "LSTM-extras": lambda n: lstm(n, "peepholes projection", "int8"),
}


@pytest.mark.parametrize("name", HYBRID)
def test_int8_weights_in_a_float_layer(name):
    """LiteRT rounds the layer's input to 8 bits, so it is only near."""
    net = Graph()
    contents = net.file(HYBRID[name](net), infers_shapes=False)
    reference = LiteRt(contents, OPTIMIZED)
    inputs = reference.random_inputs(np.random.default_rng(1))
    expected = reference.run(inputs)[0]
    np.testing.assert_allclose(
        evaluated(contents, inputs, stateless=True)[0], expected, atol=0.02 * np.abs(expected).max()
    )
