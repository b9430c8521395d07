"""The cells of RNN, GRU and LSTM. The input is multiplied step by step, so RAM does not grow with the sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx2c.frontend.ops.common.layer_weights import stored_weights
from onnx2c.frontend.ops.common.precision import widen, widened
from onnx2c.frontend.ops.common.recurrence import Cell, Recurrence, of_direction
from onnx2c.frontend.ops.convolution import add_bias
from onnx2c.frontend.ops.integer_products import integer_product
from onnx2c.frontend.ops.matrix import as_matrices, matmul
from onnx2c.frontend.ops.quantization import MICROSOFT, dynamic_quantize_linear
from onnx2c.frontend.ops.slicing import concat, part
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same, same_shape
from onnx2c.frontend.trace.tensor import Tensor, build, trained
from onnx2c.ir.algebra import cast
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.scalar import Expr

_Product = Callable[[Tensor], Tensor]
_Sums = Callable[[Dim, Dim], Expr]  # what the gates start from, by batch item and row of the weights
_Projection = Callable[[Tensor, Tensor], _Sums]  # from one step's input and the state


def _hidden_size(settings: Recurrence, gates: int, w: Sequence[Dim], r: Sequence[Dim], bias: Tensor | None) -> Dim:
    require(len(w) == len(r) == 3, "its W and R must have rank 3")
    hidden, count = r[-1], settings.directions
    same_shape(r, [count, gates * hidden, hidden], "the shapes of R and of its gates")
    same_shape(w, [count, gates * hidden, w[-1]], "the shapes of W and of its gates")
    if bias:
        same_shape(bias.shape, [count, 2 * gates * hidden], "the shapes of B and of its gates")
    return hidden


def _times(weights: Tensor) -> _Product:
    transposed = widened(weights).transpose([1, 0])
    return lambda x: matmul(x, transposed)


def _projection(w: Tensor, r: Tensor, bias: Tensor | None, direction: int) -> _Projection:
    """Float weights become one matrix, for the input and the state side by side. Quantised ones differ in scale."""
    matrices, offset = [of_direction(weights, direction) for weights in (w, r)], _total_bias(bias, direction)
    floats = [stored.values for stored in map(stored_weights, matrices) if stored and stored.scales is None]
    if len(floats) == len(matrices):
        times_both = _times(trained(np.hstack(floats)))
        return lambda x, h: _sum_of(add_bias(times_both(concat(x, h, axis=1)), offset))
    times_w, times_r = map(_times, matrices)
    return lambda x, h: _sum_of(add_bias(times_w(x), offset), times_r(h))


def _sum_of(first: Tensor, *others: Tensor) -> _Sums:
    return lambda b, row: sum((other[b, row] for other in others), first[b, row])


def _biases(bias: Tensor | None, direction: int) -> Sequence[Tensor | None]:
    """The biases of the input, and then those of the state."""
    if bias is None:
        return None, None
    halves = widened(bias).reshape([bias.shape[0] * 2, bias.shape[1] // 2])
    return [of_direction(halves, 2 * direction + half) for half in (0, 1)]


def _total_bias(bias: Tensor | None, direction: int) -> Tensor | None:
    first, second = _biases(bias, direction)
    return first + second if first and second else None


@op("RNN", attributes_of=Recurrence)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    settings = Recurrence(**attributes)

    def cell_of(direction: int) -> Cell:
        (f,), project = settings.functions(direction, "Tanh"), _projection(w, r, bias, direction)

        def cell(x: Tensor, h: Tensor) -> list[Tensor]:
            sums = project(x, h)
            return [build(h.shape, lambda b, k: f(settings.clipped(sums(b, k))))]

        return cell

    return settings.run(x, _hidden_size(settings, 1, w.shape, r.shape, bias), lengths, [initial], cell_of)


@op("GRU", attributes_of=Recurrence)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    settings = Recurrence(**attributes)
    hidden = _hidden_size(settings, 3, w.shape, r.shape, bias)

    def cell_of(direction: int) -> Cell:
        f, g = settings.functions(direction, "Sigmoid", "Tanh")
        w_bias, r_bias = _biases(bias, direction)
        times_w, recurrent = _times(of_direction(w, direction)), of_direction(r, direction)

        def times_r(h: Tensor, first: Dim, count: Dim) -> Tensor:
            return add_bias(_times(part(recurrent, 0, first, count))(h), r_bias and part(r_bias, 0, first, count))

        def cell(x: Tensor, h: Tensor) -> list[Tensor]:
            from_x = add_bias(times_w(x), w_bias)
            from_h = times_r(h, 0, (3 if linear_before_reset else 2) * hidden)

            def gate(number: int, b: Dim, k: Dim) -> Expr:
                return f(settings.clipped(from_x[b, number * hidden + k] + from_h[b, number * hidden + k]))

            if linear_before_reset:
                memory = build(h.shape, lambda b, k: gate(1, b, k) * from_h[b, 2 * hidden + k])
            else:
                memory = times_r(build(h.shape, lambda b, k: gate(1, b, k) * h[b, k]), 2 * hidden, hidden)

            def element(b: Dim, k: Dim) -> Expr:
                candidate = g(settings.clipped(from_x[b, 2 * hidden + k] + memory[b, k]))
                return (1 - gate(0, b, k)) * candidate + gate(0, b, k) * h[b, k]

            return [build(h.shape, element)]

        return cell

    return settings.run(x, hidden, lengths, [initial], cell_of)


@op("LSTM", attributes_of=Recurrence)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    settings = Recurrence(**attributes)

    def cell_of(direction: int) -> Cell:
        return _lstm_cell(settings, direction, _projection(w, r, bias, direction), peepholes, input_forget)

    hidden = _hidden_size(settings, 4, w.shape, r.shape, bias)
    return settings.run(x, hidden, lengths, [initial_h, initial_c], cell_of)


@op("DynamicQuantizeLSTM", domain=MICROSOFT, attributes_of=Recurrence)
def dynamic_quantize_lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peepholes: Tensor | None,
    w_scale: Tensor,
    w_zero: Tensor,
    r_scale: Tensor,
    r_zero: Tensor,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """The input has one scale, found over all its steps; the state has one for each step."""
    settings = Recurrence(**attributes)
    levels, scale, zero = dynamic_quantize_linear(x)

    def cell_of(direction: int) -> Cell:
        for_input = [of_direction(tensor, direction) for tensor in (w, w_scale, w_zero)]
        for_state = [of_direction(tensor, direction) for tensor in (r, r_scale, r_zero)]
        offset = _total_bias(bias, direction)

        def project(x: Tensor, h: Tensor) -> _Sums:
            from_x = _scaled_product(x.cast(levels.dtype), scale, zero, *for_input)
            from_h = _scaled_product(*dynamic_quantize_linear(h), *for_state)
            return lambda b, row: (from_x(b, row) + offset[row] if offset else from_x(b, row)) + from_h(b, row)

        return _lstm_cell(settings, direction, project, peepholes, input_forget)

    require(w.rank == r.rank == 3, "its W and R must have rank 3")
    require(min(p.rank for p in (w_scale, w_zero, r_scale, r_zero)) > 0, "it needs scales for each direction")
    w_shape, r_shape = ([weights.shape[axis] for axis in (0, 2, 1)] for weights in (w, r))
    hidden = _hidden_size(settings, 4, w_shape, r_shape, bias)
    # States take the type of the sequence. This cast and the cell's cancel, so only the bytes are kept.
    return settings.run(levels.cast(x.dtype), hidden, lengths, [initial_h, initial_c], cell_of)


def _scaled_product(x: Tensor, x_scale: Tensor, x_zero: Tensor, w: Tensor, w_scale: Tensor, w_zero: Tensor) -> _Sums:
    """The gates scale the integer sums as they read them, so no float copy of those is stored."""
    levels, weights, _ = as_matrices(x, w)
    product = integer_product(levels, weights, x_zero, w_zero)
    if w_scale.size != 1:
        same(w_scale.size, w.shape[1], "the number of its scales and the size of its gates")
    return lambda b, row: cast(product(b, row), FLOAT) * (x_scale.item() * w_scale.flat(row % w_scale.size))


def _lstm_cell(
    settings: Recurrence, direction: int, project: _Projection, peepholes: Tensor | None, input_forget: int
) -> Cell:
    f, g, squash = settings.functions(direction, "Sigmoid", "Tanh", "Tanh")

    def cell(x: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
        sums, hidden = project(x, h), h.shape[1]
        if peepholes:
            same(peepholes.size, settings.directions * 3 * hidden, "the sizes of P and of its gates")

        def gate(number: int, b: Dim, k: Dim, seen: Tensor | None = None) -> Expr:
            """The gates are in the order input, output, forget, cell."""
            total = sums(b, number * hidden + k)
            if peepholes and seen:
                total += widen(peepholes.flat((direction * 3 + number) * hidden + k)) * seen[b, k]
            return settings.clipped(total)

        def memory(b: Dim, k: Dim) -> Expr:
            admitted = f(gate(0, b, k, c))
            return (1 - admitted if input_forget else f(gate(2, b, k, c))) * c[b, k] + admitted * g(gate(3, b, k))

        new = build(c.shape, memory)
        return [build(h.shape, lambda b, k: f(gate(1, b, k, new)) * squash(new[b, k])), new]

    return cell
