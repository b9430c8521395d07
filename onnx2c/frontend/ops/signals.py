"""DFT, STFT and the mel filters. Signals are transformed one at a time: by a layer where one fits, else by loops."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from onnx2c.frontend.load.stored import dtype_of
from onnx2c.frontend.ops.common.axes import checked_axes
from onnx2c.frontend.ops.common.fourier import transform
from onnx2c.frontend.ops.common.precision import widened
from onnx2c.frontend.ops.common.spectra import complex_frames, has_kernel, real_frames, spectra, spectra_of_frames
from onnx2c.frontend.trace.loops import repeat
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import measured, operand, require, require_rank, same, size, static
from onnx2c.frontend.trace.tensor import Tensor, build, constant, full, pick
from onnx2c.ir import dims
from onnx2c.ir.algebra import apply, cast, lift, select, zero
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, INT64
from onnx2c.ir.scalar import Expr
from onnx2c.ir.views import flatten, unflatten


def _stacked(count: Dim, row: Callable[[Dim], Tensor]) -> Tensor:
    return row(0) if count == 1 else repeat(count, [], lambda number: [row(number)])[0]


def _parts(x: Tensor) -> int:
    require_rank(x, 2, "its signal")
    parts = static(x.shape[-1], "the last axis of its signal")
    require(parts in (1, 2), f"the last axis of its signal is {parts}, but must be 1 (real) or 2 (complex)")
    return parts


@op("DFT", since=17)
def dft_by_attribute(
    x: Tensor, length: Tensor | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Tensor:
    return dft(x, length, constant(axis, INT64), inverse=inverse, onesided=onesided)


@op("DFT", since=20)
def dft(
    x: Tensor, length: Tensor | None = None, axis: Tensor | None = None, *, inverse: int = 0, onesided: int = 0
) -> Tensor:
    """An FFT of any length that is fixed at compile time. A length or axis from an input costs n² steps in double."""
    wide, parts, signal_axes = widened(x), _parts(x), list(enumerate(x.shape[:-1]))
    require(not axis or axis.size == 1, "it must have one axis")
    (along,) = checked_axes(axis or constant(-2, INT64), x.rank)
    require(along < x.rank - 1, "its axis is the one that holds the parts of complex numbers")
    require(not onesided or parts == 1 + inverse, "a one-sided transform is from a real signal, or back to one")

    def joined(is_chosen: Callable[[int], Expr]) -> Dim:
        product = math.prod((select(is_chosen(k), extent, 1) for k, extent in signal_axes), start=lift(1))
        return measured(product, 0, dims.product(dims.maximum(extent, 1) for _, extent in signal_axes))

    outer, inner = joined(lambda k: along > k), joined(lambda k: along < k)
    given = measured(pick(along, [lift(n) for _, n in signal_axes]), 0, max(dims.upper(n) for _, n in signal_axes))
    is_halved, is_doubled = bool(onesided and not inverse), bool(onesided and inverse)
    count = operand(length.item()) if length else 2 * (given - 1) if is_doubled else given
    require(apply("lt", 0, count), "its length is not positive")
    wanted = count // 2 + 1 if is_halved else count
    most = [None if length else dims.maximum(extent, wanted) for _, extent in signal_axes]
    shape = [size(select(along.eq(k), wanted, extent), k, most=most[k]) for k, extent in signal_axes]
    bins = dims.clamp(wanted, 0, max(map(dims.upper, shape)))
    count = dims.clamp(count, 1, 2 * dims.upper(bins) + 1)

    def stored(row: Dim, n: Dim, part: Dim) -> Expr:
        if part == parts:
            return zero(wide.dtype)
        value = wide.flat(flatten([row // inner, n, row % inner, part], [outer, given, inner, parts]))
        return select(apply("lt", n, given), value, 0)

    def one(row: Dim) -> Tensor:
        def conjugate(n: Dim, part: Dim) -> Expr:
            value = stored(row, n, part) * (1 - 2 * part)
            return select(apply("le", 2 * n, count), value, stored(row, count - n, part)) if is_doubled else value

        spectrum = transform(conjugate if inverse else partial(stored, row), count, wide.dtype, is_real=parts == 1)
        element = (lambda k, part: spectrum(k, part) * (1 - 2 * part) / count) if inverse else spectrum
        return build([bins, 2 - is_doubled], element)

    signals = joined(lambda k: ~along.eq(k))
    if not has_kernel(wide, signals, count):
        rows = _stacked(signals, one)
    elif is_doubled:
        rows = real_frames(stored, signals, dims.upper(count))
    elif inverse or parts == 2:
        rows = complex_frames(stored, signals, dims.upper(count), is_inverse=bool(inverse))
    else:
        rows = spectra_of_frames(build([signals, count], lambda row, n: stored(row, n, 0)), bins)
    if inner == 1:
        return rows.reshape([*shape, 2 - is_doubled]).cast(x.dtype)

    def element(*at: Dim) -> Expr:
        offset = flatten(at[:-1], shape)
        row = offset // inner // bins * inner + offset % inner
        return cast(rows.flat((row * bins + offset // inner % bins) * (2 - is_doubled) + at[-1]), x.dtype)

    return build([*shape, 2 - is_doubled], element)


@op("STFT")
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    """As DFT. The signal may also be [batch, samples], as PyTorch exports it."""
    x = x.reshape([*x.shape, 1]) if x.rank == 2 else x
    require(x.rank == 3, f"its signal has rank {x.rank}, not 3")
    (batch, samples), parts, step = x.shape[:2], _parts(x), operand(frame_step.item())
    require(not onesided or parts == 1, "a one-sided transform needs a real signal")
    length = operand(frame_length.item()) if frame_length else window.size if window else samples
    if window:
        same(window.size, length, "the lengths of its window and its frames")
        length = window.size
    require(apply("lt", 0, step) & apply("lt", 0, length), "its step or its frame's length is not positive")
    require(apply("le", length, samples), "its frame is longer than its signal")
    length = dims.capped(dims.maximum(length, 0), dims.upper(samples))
    frames = size((samples - length) // dims.maximum(step, 1) + 1, 1, most=samples)
    bins = length // 2 + 1 if onesided else length
    wide, taper = widened(x), widened(window) if window else full([length], 1, widened(x).dtype)

    def sample(row: Dim, n: Dim, part: Dim) -> Expr:
        signal, frame = unflatten(row, [batch, frames])
        return wide[signal, frame * dims.clamp(step, 1, samples) + n, part] * taper.flat(n)

    def one(row: Dim) -> Tensor:
        return build([bins, 2], transform(partial(sample, row), length, wide.dtype, is_real=parts == 1))

    known = taper.weights if parts == 1 else None
    if isinstance(step, int) and known is not None and has_kernel(wide, samples // math.gcd(step, known.size), length):
        rows = spectra(wide.reshape([batch, samples]), known.ravel(), step, frames, bins)
    elif has_kernel(wide, batch * frames, length) and parts == 2:
        rows = complex_frames(sample, batch * frames, dims.upper(length), is_inverse=False)
    elif has_kernel(wide, batch * frames, length):
        rows = spectra_of_frames(build([batch * frames, length], lambda row, n: sample(row, n, 0)), bins)
    else:
        rows = _stacked(batch * frames, one)
    return rows.reshape([batch, frames, bins, 2]).cast(x.dtype)


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Tensor, length: Tensor, rate: Tensor, lowest: Tensor, highest: Tensor, *, output_datatype: int = 1
) -> Tensor:
    shape = [size(operand(length.item()) // 2 + 1, 0), size(bands.item(), 1)]
    low, high = (apply("log1p", cast(hertz.item(), DOUBLE) / 700) for hertz in (lowest, highest))

    def edge(k: Dim) -> Expr:
        hertz = 700 * apply("expm1", low + (high - low) / (shape[1] + 2) * k)
        return apply("floor", (cast(length.item(), DOUBLE) + 1) * hertz / cast(rate.item(), DOUBLE))

    edges = build([shape[1] + 2], edge)

    def weight(frequency: Dim, band: Dim) -> Expr:
        at, (start, peak, end) = lift(frequency, DOUBLE), (edges[band + k] for k in range(3))
        slope = select(at < peak, (at - start) / (peak - start), (end - at) / (end - peak))
        return cast(select(at.eq(peak), 1, select((at > start) & (at < end), slope, 0)), dtype_of(output_datatype))

    return build(shape, weight)
