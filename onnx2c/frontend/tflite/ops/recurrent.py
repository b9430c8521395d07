"""Layers that keep their state in variable tensors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from onnx2c.frontend.tflite.activations import activated_in_cell
from onnx2c.frontend.tflite.emit import Body, Held, Value, clip, node, nodes, part, reshape, value_of
from onnx2c.frontend.tflite.operand import Operand, is_quantized, quantized, require
from onnx2c.frontend.tflite.ops.layers import dense
from onnx2c.frontend.tflite.program import Program
from onnx2c.frontend.tflite.registry import op

_GATE_RANGE = 8.0  # an integer LSTM holds a gate's sum in 16 bits, 12 of them a fraction

Step = Callable[[Held, Held, Held], Sequence[Held]]  # from an input, and the hidden and cell states, to the next states


@op("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: Operand,
    *operands: Operand,
    fused_activation_function: int = 0,
    cell_clip: float = 0.0,
    time_major: bool = False,
    diagonal_recurrent_tensors: bool = False,
    program: Program,
) -> Value:
    """As in TensorFlow Lite Micro: four gates, with no peepholes, projection or layer normalisation."""
    weights, recurrent, biases, (hidden, cell) = operands[:4], operands[4:8], operands[11:15], operands[17:19]
    require(all([*weights, *recurrent, *biases]), "it couples its input and forget gates")
    is_plain = not any([*operands[8:11], *operands[15:17], *operands[19:], diagonal_recurrent_tensors])
    require(is_plain, "it has peepholes, a projection, layer normalisation or diagonal weights")
    require(hidden.tensor.is_variable and cell.tensor.is_variable, "its states are not variables")
    squash = functools.partial(activated_in_cell, function=fused_activation_function)

    def step(row: Held, h: Held, c: Held) -> list[Held]:
        sums = []
        for w, r, bias in zip(weights, recurrent, biases, strict=True):
            total = saturated(dense(replace(x, stored=row), w, bias))
            sums.append(saturated(total + dense(replace(hidden, stored=h), r)))
        enter, forget, leave = (node("Sigmoid", sums[k]) for k in (0, 1, 3))
        kept = forget * replace(cell, stored=c).real + enter * squash(sums[2])
        c = quantized(clip(kept, -cell_clip, cell_clip) if cell_clip > 0 else kept, cell.tensor)
        return [quantized(leave * squash(replace(cell, stored=c).real), hidden.tensor), c]

    def saturated(total: Value) -> Value:
        return clip(total, -_GATE_RANGE, _GATE_RANGE) if is_quantized(x.tensor) else total

    states = [reshape(state.raw, [-1, weights[0].extent(0)]) for state in (hidden, cell)]
    *final, outputs = _over_time(x, 0 if time_major else 1, states, step)
    for state, value in zip((hidden, cell), final, strict=True):
        program.assign(state.tensor, state.tensor, value)
    return value_of(outputs)


def _over_time(x: Operand, axis: int, states: Sequence[Held], step: Step) -> list[Held]:
    """The last states, and the hidden states of all steps."""
    if x.tensor.shape[axis] == 1:
        h, c = step(x.raw, *states)
        return [h, c, node("Unsqueeze", h, [axis])]
    body = Body(*(state.dtype for state in states), x.raw.dtype)
    with body.open():
        h, c = step(body.inputs[2], *body.inputs[:2])
    axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    dtypes = [h.dtype, c.dtype, h.dtype]
    return [*nodes("Scan", [*states, x.raw], dtypes, body=body.giving([h, c, h]), num_scan_inputs=1, **axes)]


@op("SVDF")
def svdf(
    x: Operand,
    features: Operand,
    times: Operand,
    bias: Operand | None,
    state: Operand,
    *,
    rank: int,
    fused_activation_function: int = 0,
    program: Program,
) -> Value:
    filters, memory = times.extent(0), times.extent(1)
    require(state.tensor.is_variable, "its state is not a variable")
    newest = reshape(quantized(dense(x, features), state.tensor), [-1, filters, 1])
    history = node("Concat", part(reshape(state.raw, [-1, filters, memory]), 2, 1), newest, axis=2)
    program.assign(state.tensor, state.tensor, history)
    products = reshape(replace(state, stored=history).real * times.real, [-1, filters // rank, rank * memory])
    y = node("ReduceSum", products, [2], keepdims=0)
    y = y + value_of(bias.as_bias(state, times)) if bias else y
    # The integer kernels apply no activation: the result's range does that.
    return y if is_quantized(x.tensor) else activated_in_cell(y, fused_activation_function)
