"""The operators of TensorFlow Lite Micro's signal library that cut, join and transform frames."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.frontend.tflite import fixed_fft
from onnx2c.frontend.tflite.emit import Held, OnnxValue, cast, clip, node, part, reshape, saturated
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.frontend.tflite.walker import Walker
from onnx2c.ir.dtypes import FLOAT, INT16, INT32, is_float
from onnx2c.limits import MOST_LAYER_EXTENT


def _after_history(x: TfliteOperand, length: int, walker: Walker, result: TfliteTensor) -> OnnxValue:
    """The samples of this run, behind the `length` that came before them."""
    if not length:
        return x.raw
    signal = node("Concat", walker.own(result, x.raw.dtype, [*x.tensor.shape[:-1], length]), x.raw, axis=-1)
    walker.assigned[result] = part(signal, -1, -length)
    return signal


@op("SignalDelay", is_custom=True)
def delay(x: TfliteOperand, *, delay_length: int, walker: Walker, result: TfliteTensor) -> OnnxValue:
    return part(_after_history(x, delay_length, walker, result), -1, 0, x.extent(-1))


@op("SignalFramer", is_custom=True)
def framer(
    x: TfliteOperand,
    *,
    frame_size: int,
    frame_step: int,
    prefill: bool,
    walker: Walker,
    results: Sequence[TfliteTensor],
) -> list[Held]:
    require(frame_step > 0, "its frame_step is not positive")
    kept, count = frame_size - frame_step if prefill else (frame_size - 1) // frame_step * frame_step, x.extent(-1)
    require(kept >= 0 and count % frame_step == 0, "its frame_step does not fit its frames or its input")
    signal = node("Unsqueeze", _after_history(x, kept, walker, results[0]), [-2])
    frames = node("Concat", *(part(signal, -1, at, at + frame_size) for at in range(0, count, frame_step)), axis=-2)
    if prefill:
        return [frames, np.asarray(True)]
    seen = walker.own(results[1], INT32, [])
    walker.assigned[results[1]] = clip(seen + count, None, kept)
    return [frames, seen >= kept]


@op("SignalStacker", is_custom=True)
def stacker(
    x: TfliteOperand,
    *,
    stacker_left_context: int,
    stacker_right_context: int,
    stacker_step: int,
    walker: Walker,
    results: Sequence[TfliteTensor],
) -> list[Held]:
    depth = stacker_left_context + stacker_right_context + 1
    require(0 < stacker_step <= depth, "its stacker_step is not within its context")
    stack, due = walker.own(results[0], INT16, [depth, x.extent(0)]), walker.own(results[1], INT32, [])
    is_first, frame = due.equals(0), reshape(x.raw, [1, -1])  # the first frame stands for those before it
    stack = node("Concat", node("Where", is_first, frame, part(stack, 0, 1)), frame, axis=0)
    due = node("Where", is_first, np.asarray(stacker_right_context, INT32), due - 1)  # frames until the next stack
    walker.assigned[results[0]] = stack
    walker.assigned[results[1]] = node("Where", due.equals(0), np.asarray(stacker_step, INT32), due)
    return [reshape(stack, [-1]), due.equals(0)]


@op("SignalOverlapAdd", is_custom=True)
def overlap_add(x: TfliteOperand, *, frame_step: int, walker: Walker, result: TfliteTensor) -> OnnxValue:
    dtype, wide = x.raw.dtype, FLOAT if is_float(x.raw.dtype) else INT32
    pending, pieces = walker.own(result, dtype, [*x.tensor.shape[:-2], x.extent(-1)]), []
    for frame in range(x.extent(-2)):
        total = saturated(cast(pending, wide) + cast(node("Gather", x.raw, frame, axis=-2), wide), dtype)
        pieces.append(part(total, -1, 0, frame_step))
        pending = node("Pad", part(total, -1, frame_step), [0, frame_step], None, [-1])
    walker.assigned[result] = pending
    return node("Concat", *pieces, axis=-1)


@op("SignalWindow", is_custom=True)
def window(x: TfliteOperand, weights: TfliteOperand, *, shift: int) -> OnnxValue:
    require(0 <= shift < 32, "its shift is out of range")
    return saturated(cast(x.raw, INT32) * cast(weights.stored, INT32) >> shift, INT16)


@op("SignalRfft", is_custom=True)
def rfft(x: TfliteOperand, *, fft_length: int) -> OnnxValue:
    """The same bits for int16 and a power of two. Other integer transforms are done in float, and rounded once."""
    samples = node("Pad", x.raw, [0, fft_length - x.extent(-1)], None, [-1])
    if _is_in_fixed_point(x, fft_length):
        bins = fixed_fft.forward(samples, fft_length)
    else:
        bins = node("DFT", reshape(cast(samples, FLOAT), [-1, fft_length, 1]), onesided=1)
        bins = bins if is_float(x.raw.dtype) else saturated(node("Round", bins / fft_length), x.raw.dtype)
    return reshape(bins, [*x.extents[:-1], -1])


@op("SignalIrfft", is_custom=True)
def irfft(x: TfliteOperand, *, fft_length: int) -> OnnxValue:
    """The same bits for int16 and a power of two. Other integer transforms are done in float, and rounded once."""
    bins = reshape(x.raw, [-1, fft_length // 2 + 1, 2])
    if _is_in_fixed_point(x, fft_length):
        samples = fixed_fft.inverse(bins, fft_length)
    else:
        samples = node("DFT", cast(bins, FLOAT), inverse=1, onesided=1)
        samples = samples if is_float(x.raw.dtype) else saturated(node("Round", samples), x.raw.dtype)
    return reshape(samples, [*x.extents[:-1], fft_length])


def _is_in_fixed_point(x: TfliteOperand, length: int) -> bool:
    require(0 < length <= MOST_LAYER_EXTENT, "its fft_length is out of range")
    return x.raw.dtype == INT16 and length.bit_count() == 1 and length >= 8
