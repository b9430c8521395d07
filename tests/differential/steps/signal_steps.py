"""Steps of a random graph that audio models have: spectrograms, filter banks and recurrent layers."""

import numpy as np
from differential.graph_builder import RUNS, Value, with_axis

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def spectrogram(g, x):
    samples = x.shapes[:, 1:].prod(axis=1)
    length, step = g.pick(16, 8, 12, 20, 32, 48, 14, 9), g.pick(8, 4, 3, 6, 16)
    if x.rank < 2 or samples.min() < length:
        return None
    signal = g.node("Unsqueeze", g.node("Flatten", g.real(x)), g.ints(2))
    window, is_onesided = g.constant(g.normal(length, deviation=length**-0.5)), not g.one_in(5)
    name = g.node("STFT", signal, g.constant(step, np.int64), window, onesided=int(is_onesided))
    bins = length // 2 + 1 if is_onesided else length
    shapes = np.stack([x.shapes[:, 0], (samples - length) // step + 1, [bins] * RUNS, [2] * RUNS], axis=1)
    form = g.pick("ReduceSumSquare", "ReduceL2", "parts", "complex")
    if form == "complex":
        return g.result(name, shapes)
    if form == "parts":
        parts = [g.node("Gather", name, g.constant(part, np.int64), axis=3) for part in g.pick((0, 1), (1, 0), (0, 0))]
        return g.result(g.node("Add", *(g.node("Mul", part, part) for part in parts)), shapes[:, :3])
    return g.result(g.node(form, name, g.ints(3), keepdims=0), shapes[:, :3])


def resynthesis(g, x):
    """The last axis holds each frame's bins. They go through a complex transform, and the frames are overlapped."""
    if x.rank != 3 or not (frames := x.fixed(1)) or not x.fixed(2):
        return None
    length, is_inverse = g.pick(16, 8, 12, 32, 9), not g.one_in(3)
    parts = [g.node("Unsqueeze", name, g.ints(3)) for name in (g.real(x), g.node("Tanh", g.real(x)))]
    bins, size = g.node("Concat", *parts, axis=3), g.constant(length, np.int64)
    samples = g.node("DFT", bins, size, g.constant(2, np.int64), inverse=int(is_inverse))
    part = g.node("Gather", samples, g.constant(g.pick(0, 0, 1), np.int64), axis=3)
    window = g.constant(g.normal(length, deviation=length ** (0.5 if is_inverse else -0.5) / 2))
    columns = g.node("Transpose", g.node("Mul", part, window), perm=[0, 2, 1])
    step, dilation, pad = g.pick(length // 2, length // 4, 3, length + 1), g.pick(1, 1, 2), g.pick(0, 0, 1)
    total = (frames - 1) * step + (length - 1) * dilation + 1 - 2 * pad
    geometry = {"strides": [1, step], "dilations": [1, dilation], "pads": [0, pad, 0, pad]}
    name = g.node("Col2Im", columns, g.ints(1, total), g.ints(1, length), **geometry)
    return g.result(name, np.hstack([x.shapes[:, :1], np.tile([1, 1, total], (RUNS, 1))]))


def filter_bank(g, x):
    """A matrix that is mostly zero, on either side."""
    axis = g.pick(-1, -2) if x.rank > 1 else -1
    if not 0 < (depth := x.fixed(axis)) <= 600:
        return None
    count = g.pick(5, 12, 1)
    distances = abs(np.linspace(0, 1, count)[:, None] - np.linspace(0, 1, depth))
    bank = g.normal(count, depth) * g.pick(distances < 0.1, g.random.random((count, depth)) < 0.15)
    operands = (g.real(x), g.constant(bank.T)) if axis == -1 else (g.constant(bank), g.real(x))
    return g.result(g.node("MatMul", *operands), with_axis(x.shapes, axis, count))


def recurrent(g, x):
    """Stacked layers along the last axis, of which every step is read, or the last, or the first."""
    if x.rank != 3 or not 0 < x.fixed(1) <= 40:
        return None
    y = Value(g.node("Transpose", g.real(x), perm=[2, 0, 1]), x.shapes[:, [2, 0, 1]])
    for _ in range(g.pick(2, 1, 3)):
        y = _recurrent_layer(g, y)
    if (step := g.pick(-1, None, -1, 0)) is None:
        return g.result(g.node("Transpose", y.name, perm=[1, 2, 0]), y.shapes[:, [1, 2, 0]])
    return g.result(g.node("Gather", y.name, g.constant(step, np.int64)), y.shapes[:, 1:])


def _recurrent_layer(g, x):
    operator, hidden = g.pick(*_GATES), g.pick(4, 1, 7, 8)
    direction = g.pick("forward", "forward", "bidirectional", "reverse")
    count, rows = 1 + (direction == "bidirectional"), _GATES[operator] * hidden
    weights = [g.normal(count, rows, depth, deviation=(2 * depth) ** -0.5) for depth in (x.fixed(2), hidden)]
    constants = map(g.constant, [*weights, g.normal(count, 2 * rows, deviation=0.3)])
    attributes = {"linear_before_reset": g.pick(1, 0)} if operator == "GRU" else {}
    name = g.node(operator, x.name, *constants, hidden_size=hidden, direction=direction, **attributes)
    joined = g.node("Reshape", g.node("Transpose", name, perm=[0, 2, 1, 3]), g.ints(0, 0, count * hidden))
    return Value(joined, with_axis(x.shapes, 2, count * hidden))


SIGNAL_STEPS = [spectrogram, resynthesis, filter_bank, recurrent]
