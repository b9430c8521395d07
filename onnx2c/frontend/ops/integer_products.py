"""Products of integers whose zero points may be known only at run time, as dynamic quantisation writes them.

With constant weights, a layer sums the levels as they are, and the zero point's share is taken out afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from onnx2c.frontend.ops.common.layer_weights import narrowed
from onnx2c.frontend.ops.common.windows import (
    Geometry,
    from_channels_last,
    has_layer_form,
    padded,
    slide,
    to_channels_last,
)
from onnx2c.frontend.ops.convolution import grouped_input, kernel_taps, window_sums
from onnx2c.frontend.ops.matrix import as_matrices, row_sums
from onnx2c.frontend.ops.quantization import MICROSOFT, dynamic_quantize_linear, for_columns, for_rows
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import broadcast_shapes, same
from onnx2c.frontend.trace.tensor import Tensor, build, produce, trained
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT8, INT16, INT32, UINT8, Array, limits
from onnx2c.ir.layers import Conv, Window
from onnx2c.ir.nodes import positions
from onnx2c.ir.scalar import Const, Expr
from onnx2c.ir.views import new_view

_BYTES = (INT8, UINT8)
_WORD = 4  # bytes


def _centred(x: Tensor, zero: Tensor | None, at: Sequence[Dim]) -> Expr:
    return cast(x[at], INT32) - (cast(zero.broadcast_at(at), INT32) if zero else 0)


def _checked(zero: Tensor, x: Tensor) -> Tensor:
    for extent, joint in zip(x.shape, broadcast_shapes(x.shape, zero.shape), strict=True):
        same(extent, joint, "the sizes of an operand and its zero points")
    current().zero_points.append((x.buffer, zero[positions(zero.shape)]))
    return zero


def _stored(w: Tensor, zero: Tensor | None, filter_axis: int) -> Array | None:
    """Constant weights less their zero point, filters first, if a layer can hold them and its sums fit in 32 bits."""
    values, offsets = w.weights, zero.weights if zero else np.zeros((), INT16)
    if values is None or offsets is None or not values.size or w.dtype not in _BYTES:
        return None
    centred: Array = np.moveaxis(values.astype(INT16) - offsets.astype(INT16), filter_axis, 0)
    filters = centred.reshape(len(centred), -1)
    total = 255 * filters.shape[1] if current().options.weights_file else np.abs(filters).sum(axis=1).max()
    if np.ptp(filters, axis=1).max() > 255 or 128 * total >= 2**31:
        return None
    return narrowed(centred, w.dtype, zero[positions(zero.shape)] if zero else None)


def _signed(level: Expr) -> Expr:
    return algebra.flip(level) if level.dtype == UINT8 else level


def _zero_level(x: Tensor, zero: Tensor | None, at: Sequence[Dim]) -> Expr:
    return _signed(cast(zero.broadcast_at(at) if zero else 0, x.dtype))


def _layer(
    levels: Tensor, weights: Array, extents: Sequence[Dim], rows: Window, columns: Window, padding: int
) -> Tensor:
    """The sums of int8 levels, with their zero point still in them."""
    result, bias = new_view(INT32, [levels.shape[0], *extents, len(weights)]), np.zeros(len(weights), INT32)
    (low, high), weights = limits(INT32), np.ascontiguousarray(weights)
    return produce(Conv(result, levels, low, high, weights, bias, rows, columns, padding, origin=current().origin))


def _totals(weights: Array) -> Tensor:
    """What one step of the zero point adds to each filter's sum."""
    return trained(weights.reshape(len(weights), -1).sum(axis=1), INT32)


def _convolved(x: Tensor, zero: Expr, weights: Array, geometry: Geometry) -> Tensor:
    """A layer pads with a constant, so a zero point that only the run knows is padded with beforehand."""
    levels, padding = x.map(_signed), int(zero.value) if isinstance(zero, Const) else 0
    axes = list(zip(geometry.windows, x.shape[2:], geometry.extents, strict=True))
    if not isinstance(zero, Const) and any(window.may_pad(*extents) for window, *extents in axes):
        source, shape = levels, [(outputs - 1) * window.stride + window.span for window, _, outputs in axes]

        def element(n: Dim, c: Dim, *at: Dim) -> Expr:
            return padded(source, [n, c, *(k - w.before for k, (w, _, _) in zip(at, axes, strict=True))], zero)

        levels = build([*x.shape[:2], *shape], element)
        geometry = replace(geometry, windows=tuple(replace(window, before=0) for window in geometry.windows))
    filters, totals = weights.reshape([*weights.shape, 1][:4]).transpose(0, 2, 3, 1), _totals(weights)
    layer = _layer(to_channels_last(levels), filters, [*geometry.extents, 1][:2], *geometry.planar(), padding)
    sums = from_channels_last(layer, x.rank)
    return build(sums.shape, lambda *at: sums[at] - cast(zero, INT32) * totals[at[1]])


@op("ConvInteger")
def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    geometry = slide(x.shape[2:], kernel_taps(w, kernel_shape), strides, dilations, pads, auto_pad)
    x, x_zero = grouped_input(x, w, group), x_zero and _checked(for_columns(x_zero), x)
    w_zero = w_zero and _checked(w_zero.reshape([w_zero.size, *[1] * (w.rank - 1)]), w)
    has_one_zero = x_zero is None or x_zero.size == 1
    if x.dtype in _BYTES and has_one_zero and has_layer_form(x) and (weights := _stored(w, w_zero, 0)) is not None:
        return _convolved(x, _zero_level(x, x_zero, []), weights, geometry)
    return window_sums(x, w, geometry, group, lambda at, tap: _centred(x, x_zero, at) * _centred(w, w_zero, tap))


@op("MatMulInteger")
def matmul_integer(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    a, b, shape = as_matrices(a, b)
    rows = [*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2]]
    return build([*rows, b.shape[-1]], integer_product(a, b, a_zero, b_zero)).reshape(shape)


def integer_product(a: Tensor, b: Tensor, a_zero: Tensor | None, b_zero: Tensor | None) -> Callable[..., Expr]:
    """The int32 element at each position of a product of matrices. It takes few operations beyond a load."""
    a_zero, b_zero = a_zero and _checked(for_rows(a_zero), a), b_zero and _checked(for_columns(b_zero), b)
    has_form = (
        a.dtype in _BYTES
        and b.rank == 2
        and dims.upper(a.size) > 0
        and (a_zero is None or a_zero.shape[-1:] in ((), (1,)))
    )
    if not has_form or (weights := _stored(b, b_zero, 1)) is None:
        y = row_sums(a, b, lambda i, j: _centred(a, a_zero, i) * _centred(b, b_zero, j))
        return lambda *at: y[at]
    rows, totals = dims.product(a.shape[:-1]), _totals(weights)
    levels, depth = a.map(_signed), weights.shape[1]
    if rows == 1 and depth % _WORD:  # a kernel reads a row of whole words where it lies, with no scratch
        row, weights = levels, np.pad(weights, [(0, 0), (0, -depth % _WORD)])
        levels = build([weights.shape[1]], lambda k: algebra.select(algebra.within(k, depth), row.flat(k), 0))
    levels = levels.reshape([1, rows, 1, weights.shape[1]])
    sums = _layer(levels, weights[:, None, None], [rows, 1], Window(), Window(), 0).reshape(
        [*a.shape[:-1], len(weights)]
    )
    return lambda *at: sums[at] - cast(_zero_level(a, a_zero, at), INT32) * totals[at[-1]]


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    scale = for_rows(a_scale).cast(FLOAT) * for_columns(b_scale).cast(FLOAT)
    y = (matmul_integer(a, b, a_zero, b_zero).cast(FLOAT) * scale).cast(a_scale.dtype)
    return y + bias if bias else y


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    steps, scale, zero = dynamic_quantize_linear(a)
    return matmul_integer_to_float(steps, b, scale, b_scale, zero, b_zero, bias)
