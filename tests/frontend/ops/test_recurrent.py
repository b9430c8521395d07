"""RNN, GRU and LSTM."""

import numpy as np
import pytest
from frontend.evaluation import integers, normal
from frontend.single_nodes import Fed, check, count, evaluate

from onnx2c.errors import CompileError
from onnx2c.ir.evaluate import RunError
from onnx2c.ir.layers import Conv
from onnx2c.ir.nodes import Loop

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
LENGTHS = np.int32([5, 2, 0])


def arguments(operator, directions=1, lengths=None):
    rows, state = GATES[operator] * 4, Fed(normal(directions, 3, 4))
    weights = normal(directions, rows, 6) / 2, normal(directions, rows, 4) / 2, normal(directions, 2 * rows)
    cell = [Fed(normal(directions, 3, 4, seed=1)), normal(directions, 12)] if operator == "LSTM" else []
    return [Fed(normal(5, 3, 6), (0,)), *weights, None if lengths is None else Fed(lengths), state, *cell]


def check_all_outputs(operator, *inputs, **attributes):
    return check(operator, *inputs, outputs=2 + (operator == "LSTM"), hidden_size=4, **attributes)


@pytest.mark.parametrize("operator", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("lengths", [None, LENGTHS])
def test_directions_and_lengths(operator, direction, lengths):
    directions = 1 + (direction == "bidirectional")
    program = check_all_outputs(operator, *arguments(operator, directions, lengths), direction=direction)
    assert count(program, Loop) == directions
    assert count(program, Conv) == directions * (3 if operator == "GRU" else 1)


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("RNN", {"activations": ["ScaledTanh"], "activation_alpha": [0.7], "activation_beta": [1.2], "clip": 0.8}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.8}),
        ("GRU", {"activations": ["HardSigmoid", "Softsign"], "activation_alpha": [0.3], "activation_beta": [0.4]}),
        ("LSTM", {"input_forget": 1}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"activations": ["Sigmoid", "LeakyRelu", "Elu"], "activation_alpha": [0.3, 0.6]}),
    ],
)
def test_attributes(operator, attributes):
    check_all_outputs(operator, *arguments(operator), **attributes)


def test_batch_first_layout():
    x, *weights, _, state = arguments("GRU", 2)
    settings = {"outputs": 2, "direction": "bidirectional"}
    y, last = evaluate("GRU", x, *weights, None, state, **settings)
    swapped = Fed(x.array.swapaxes(0, 1)), *weights, None, Fed(state.array.swapaxes(0, 1))
    batch_y, batch_last = evaluate("GRU", *swapped, layout=1, **settings)
    np.testing.assert_array_equal(batch_y, y.transpose(2, 0, 1, 3))
    np.testing.assert_array_equal(batch_last, last.swapaxes(0, 1))


def test_a_length_beyond_the_input_ends_the_run():
    with pytest.raises(RunError, match="BAD_VALUE"):
        evaluate("RNN", *arguments("RNN", lengths=LENGTHS + 1))


def test_an_unknown_attribute_is_refused():
    with pytest.raises(CompileError, match="dropout"):
        evaluate("LSTM", *arguments("LSTM"), dropout=0.5)


@pytest.mark.parametrize("channels", [(), (16,)])
def test_dynamic_quantize_lstm(channels):
    x, _, _, bias, _, *states = arguments("LSTM", 2)
    weights = [integers(np.int8, 2, depth, 16, low=-63, high=63) for depth in (6, 4)]
    parameters = [abs(normal(2, *channels)) / 100, np.zeros((2, *channels), np.int8)] * 2
    settings = {"domain": "com.microsoft", "direction": "bidirectional", "hidden_size": 4, "outputs": 3}
    check("DynamicQuantizeLSTM", x, *weights, bias, None, *states, *parameters, **settings)
