"""Layers that keep their state in variable tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from tflite import ActivationFunctionType

from onnx2c.frontend.tflite.activations import activated_in_cell
from onnx2c.frontend.tflite.emit import Held, OnnxSubgraph, OnnxValue, cast, clip, node, nodes, part, reshape, value_of
from onnx2c.frontend.tflite.file import Scales, TfliteTensor
from onnx2c.frontend.tflite.integer_cell import DOMAIN, GATE_BITS, SUM_BITS
from onnx2c.frontend.tflite.operand import TfliteOperand, is_quantized, quantized, require
from onnx2c.frontend.tflite.ops.layers import dense
from onnx2c.frontend.tflite.registry import op
from onnx2c.frontend.tflite.walker import Walker
from onnx2c.ir.dtypes import FLOAT, INT16, INT32, INT64, limits

Step = Callable[[Held, Held, Held], Sequence[Held]]  # from an input, and the hidden and cell states, to the next states


@op("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(
    x: TfliteOperand,
    *operands: TfliteOperand,
    fused_activation_function: int = 0,
    cell_clip: float = 0.0,
    time_major: bool = False,
    diagonal_recurrent_tensors: bool = False,
    walker: Walker,
    result: TfliteTensor,
) -> OnnxValue:
    """As in TensorFlow Lite Micro: four gates, with no peepholes, projection or layer normalisation. Where the result
    and the hidden state have different scales, as in a bidirectional layer, it rounds to the result's, as LiteRT does.
    """
    weights, recurrent, biases, (hidden, cell) = operands[:4], operands[4:8], operands[11:15], operands[17:19]
    require(all([*weights, *recurrent, *biases]), "it couples its input and forget gates")
    is_plain = not any([*operands[8:11], *operands[15:17], *operands[19:], diagonal_recurrent_tensors])
    require(is_plain, "it has peepholes, a projection, layer normalisation or diagonal weights")
    require(hidden.tensor.is_variable and cell.tensor.is_variable, "its states are not variables")
    from_input, from_hidden = _stacked(weights), _stacked(recurrent)
    bias = node("Concat", *(b.as_bias(x, w) for b, w in zip(biases, weights, strict=True)), axis=0)
    update = _integer_cell if is_quantized(x.tensor) else _float_cell

    def step(row: Held, h: Held, c: Held) -> list[Held]:
        sums = dense(replace(x, stored=row), from_input, bias), dense(replace(hidden, stored=h), from_hidden)
        h, c = update(*sums, replace(cell, stored=c), fused_activation_function, cell_clip)
        return [quantized(h, result), c]

    states = [reshape(state.raw, [-1, weights[0].extent(0)]) for state in (hidden, cell)]
    *final, outputs = _over_time(x, 0 if time_major else 1, states, step)
    for state, value in zip((hidden, cell), final, strict=True):
        walker.assign(state.tensor, state.tensor, value)
    return value_of(outputs)


def _stacked(gates: Sequence[TfliteOperand]) -> TfliteOperand:
    """The weights of all gates as one matrix."""
    tensor = replace(gates[0].tensor, shape=(sum(gate.extent(0) for gate in gates), gates[0].extent(1)))
    if not is_quantized(tensor):
        return TfliteOperand(tensor, node("Concat", *(gate.stored for gate in gates), axis=0))
    scale = np.concatenate([np.resize(gate.scales.scale, len(gate.constant)) for gate in gates])
    scales = Scales(scale, np.zeros(scale.size, INT64))
    return TfliteOperand(tensor, np.concatenate([gate.constant for gate in gates])).scaled(scales)


def _float_cell(
    from_input: OnnxValue, from_hidden: OnnxValue, cell: TfliteOperand, activation: int, limit: float
) -> list[OnnxValue]:
    sums = nodes("Split", [from_input + from_hidden], [FLOAT] * 4, axis=1, num_outputs=4)
    enter, forget, leave = (node("Sigmoid", sums[k]) for k in (0, 1, 3))
    kept = forget * cell.real + enter * activated_in_cell(sums[2], activation)
    kept = clip(kept, -limit, limit) if limit > 0 else kept
    return [leave * activated_in_cell(kept, activation), kept]


def _integer_cell(
    from_input: OnnxValue, from_hidden: OnnxValue, cell: TfliteOperand, activation: int, limit: float
) -> list[OnnxValue]:
    require(activation == ActivationFunctionType.TANH, "it is in integers, and its activation is not tanh")
    unit, zero, most = float(cell.scales.scale[0]), np.zeros((), INT16), limits(INT16)[1]
    bits = round(-math.log2(unit))
    require(cell.stored.dtype == INT16 and math.isclose(unit, 2**-bits, rel_tol=1e-3), "its cell is not in fixed point")
    sums = (node("QuantizeLinear", x, 2.0**-n, zero) for x, n in ((from_input, SUM_BITS), (from_hidden, SUM_BITS - 1)))
    require(0 <= bits <= 2 * GATE_BITS, "the scale of its cell state is out of range")
    settings = np.array([bits, min(limit / unit, most) if limit > 0 else most], INT16)
    gate, kept = nodes("IntegerLSTMCell", [*sums, cell.stored, settings], [INT16] * 2, domain=DOMAIN)
    return [node("DequantizeLinear", gate, 2.0**-GATE_BITS, zero), kept]


def _over_time(x: TfliteOperand, axis: int, states: Sequence[Held], step: Step) -> list[Held]:
    """The last states, and the hidden states of all steps."""
    if x.tensor.shape[axis] == 1:
        h, c = step(x.raw, *states)
        return [h, c, node("Unsqueeze", h, [axis])]
    body = OnnxSubgraph(*(state.dtype for state in states), x.raw.dtype)
    with body.open():
        h, c = step(body.inputs[2], *body.inputs[:2])
    axes = {"scan_input_axes": [axis], "scan_output_axes": [axis]}
    dtypes = [h.dtype, c.dtype, h.dtype]
    return [*nodes("Scan", [*states, x.raw], dtypes, body=body.giving([h, c, h]), num_scan_inputs=1, **axes)]


@op("SVDF")
def svdf(
    x: TfliteOperand,
    features: TfliteOperand,
    times: TfliteOperand,
    bias: TfliteOperand | None,
    state: TfliteOperand,
    *,
    rank: int,
    fused_activation_function: int = 0,
    walker: Walker,
) -> OnnxValue:
    filters, memory = times.extent(0), times.extent(1)
    require(state.tensor.is_variable, "its state is not a variable")
    newest = reshape(quantized(dense(x, features), state.tensor), [-1, filters, 1])
    history = node("Concat", part(reshape(state.raw, [-1, filters, memory]), 2, 1), newest, axis=2)
    walker.assign(state.tensor, state.tensor, history)
    units = [-1, filters // rank, rank * memory]
    if not is_quantized(x.tensor):
        y = node("ReduceSum", reshape(history * times.real, units), [2], keepdims=0)
        return activated_in_cell(y + bias.real if bias else y, fused_activation_function)
    # As in the kernels, the sums wrap at 32 bits, and only the result's range stands for the activation.
    centred = cast(history, INT32) - state.scales.zero_point[0]
    y = node("ReduceSum", reshape(centred * cast(times.raw, INT32), units), [2], keepdims=0)
    unit = state.scales.scale[0] * times.scales.scale[0]
    return node("DequantizeLinear", y + bias.raw if bias else y, unit)
