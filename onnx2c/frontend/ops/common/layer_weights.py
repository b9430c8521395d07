"""Constant weights in the forms that layers can hold, without growing in flash."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.tensor import Tensor
from onnx2c.ir import algebra, dims
from onnx2c.ir.dtypes import FLOAT, INT8, INT16, Array, DType, bits, is_half, is_integer, limits
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers.blocked_dense import GROUP
from onnx2c.ir.nodes import positions
from onnx2c.ir.replaceable import reads_replaceable
from onnx2c.ir.scalar import Expr, loads, operands_of


class StoredWeights(NamedTuple):
    values: Array  # floats, or integers less their zero points
    scales: Array | None = None  # for each filter, unless the values are float32
    bits: int = 8  # of integers
    bias_levels: Array | None = None  # as in `Conv`


def stored_weights(w: Tensor, bias: Tensor | None = None) -> StoredWeights | None:
    """Float32, or with a scale for each filter: floats of 16 bits, or integers of 8 or 4."""
    if not (found := _constant_element(w)):
        return None
    element = found[0]
    if (integers := _integers(*found)) and integers.blocks == 1:
        levels = current().wide_levels.get(bias.buffer) if bias and bias.size == w.shape[0] else None
        return StoredWeights(integers.centred, integers.scales[:, 0].copy(), integers.bits, levels)
    halves = operands_of(element, "cast")
    if halves and is_half(halves[0].dtype) and all(buffer.data is not None for buffer in element.buffers):
        values = Evaluator().tabulate(found[1], halves[0])
        return StoredWeights(values, np.ones(len(values), FLOAT))
    is_narrow = any(bits(b.dtype) < 32 and 8 * dims.upper(b.size) >= dims.upper(w.size) for b in element.buffers)
    data = None if is_narrow else w.weights
    return None if data is None else StoredWeights(data)


def blocked_weights(w: Tensor) -> tuple[Array, Array, int, int] | None:
    """The weights, scales, block and bits of a `BlockedDense`, for a matrix that it can hold."""
    integers = _integers(*found) if (found := _constant_element(w)) else None
    if not integers or integers.block % GROUP or integers.centred.shape[1] % GROUP:
        return None
    return integers.centred, integers.scales[:, :: integers.block].copy(), integers.block, integers.bits


class _Integers(NamedTuple):
    centred: Array
    scales: Array  # [filter, weight]
    bits: int
    block: int  # the longest run of a filter's weights that always shares a scale and a zero point

    @property
    def blocks(self) -> int:
        return -(-int(self.scales.shape[1]) // self.block)


def _constant_element(w: Tensor) -> tuple[Expr, tuple[dims.Dim, ...]] | None:
    if w.dtype != FLOAT or not current().is_constant(w.buffer) or not all(isinstance(n, int) and n for n in w.shape):
        return None
    position = positions(w.shape)
    return current().spelled_out(w[position]), position


def _integers(element: Expr, position: tuple[dims.Dim, ...]) -> _Integers | None:
    operands = operands_of(element, "dequantize")
    if not operands or not is_integer(operands[0].dtype) or bits(operands[0].dtype) not in (4, 8):
        return None
    if any(buffer.data is None for buffer in element.buffers):
        return None
    values, scales, zeros = (Evaluator().tabulate(position, operand) for operand in operands)
    scales, zeros = scales.reshape(len(values), -1), zeros.reshape(len(values), -1).astype(INT16)
    parameters = [scales, zeros]
    if reads_replaceable(*operands[1:]):  # equal neighbours may differ in the next file, unless they are one element
        sites = loads(*operands[1:])
        parameters = [Evaluator().tabulate(position, algebra.lift(site.offset)).reshape(scales.shape) for site in sites]
    changes = np.flatnonzero(np.any([(each[:, 1:] != each[:, :-1]).any(axis=0) for each in parameters], axis=0)) + 1
    block = int(np.gcd.reduce(changes)) or scales.shape[1]
    centred = narrowed(values.astype(INT16) - zeros.reshape(values.shape), values.dtype, operands[2])
    return _Integers(centred, scales, bits(values.dtype), block)


def narrowed(centred: Array, stored: DType, zero_point: Expr | None) -> Array:
    """Weights less their zero points, as int8 if they always fit. Otherwise kernels add an offset for each filter."""
    if current().options.weights_file:
        fits = limits(stored)[0] < 0 and (zero_point is None or zero_point is algebra.zero(stored))
    else:
        fits = np.array_equal(centred.astype(INT8), centred)
    return centred.astype(INT8) if fits else centred
