"""Depthwise convolution on an FPU: one channel of many neighbouring pixels at a time, so each input is loaded once."""

from __future__ import annotations

import math
from collections.abc import Iterator

from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers import Conv
from onnx2c.kernels.floats.assembly import OFFSET, OUT, TABLE, WEIGHTS, SavedRegisters
from onnx2c.kernels.floats.fpu import PRODUCTS, Fpu, singles
from onnx2c.kernels.floats.tile import Epilogue, constant_bytes
from onnx2c.kernels.geometry import Span, spans
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.routine import Routine

_ADDRESS, _FIRST_WEIGHT, _ROWS, _CHANNELS, _TILES = "r4", "r5", "r6", "r7", "r8"
_REACH = 1020  # of the offset in a VLDR or VSTR, either way
_MOST_TAPS = 11
_MOST_PRODUCTS = 50  # in the loop over rows, which should stay in a flash cache
_MOST_PIXELS, _FEW_PIXELS = 12, 4
_INPUTS = 6  # loaded together


def kernels(layer: Conv, fpu: Fpu) -> Iterator[Kernel]:
    width, out_width, before = layer.source.shape[2], layer.result.shape[2], layer.columns.before
    if not (isinstance(width, int) and isinstance(out_width, int) and isinstance(before, int)):
        return
    if layer.columns.taps > _MOST_TAPS or (layer.scales is None) != (layer.weights.dtype == FLOAT) or out_width == 1:
        return
    most = min(_MOST_PIXELS, 32 - len(PRODUCTS) - _INPUTS - layer.columns.taps, _MOST_PRODUCTS // layer.columns.taps)
    for tiles in dict.fromkeys(math.ceil(out_width / limit) for limit in (most, _FEW_PIXELS)):
        yield _kernel(layer, fpu, before, spans(layer.columns, before, width, out_width, math.ceil(out_width / tiles)))


def _kernel(layer: Conv, fpu: Fpu, before: int, parts: list[Span]) -> Kernel:
    code = Routine("depthwise", "const float *const *rows, float *out, const void *weights")
    code(f"mov {_FIRST_WEIGHT}, r2", f"movs {OFFSET}, #0")
    saved = SavedRegisters(code, len(PRODUCTS) + _INPUTS + layer.columns.taps + parts[0].pixels)
    pixel_bytes = 4 * layer.channels
    code.add(OFFSET, -before * pixel_bytes)
    for span in parts:
        with code.repeat(span.tiles, _TILES):
            code(f"mov {WEIGHTS}, {_FIRST_WEIGHT}")
            with code.repeat(layer.channels, _CHANNELS):
                _channel(code, layer, fpu, span)
            code.add(OFFSET, (span.pixels * layer.columns.stride - 1) * pixel_bytes)
            code.add(OUT, (span.pixels - 1) * pixel_bytes)
    saved.restore()
    return Kernel(
        name=f"fpu depthwise {parts[0].pixels}",
        write=lambda unit: f"{code.define(unit)}(rows, out, {fpu.store_weights(unit, layer, 1)});",
        cycles=lambda count: count * (60 + 1.15 * code.executed),
        code_bytes=code.code_bytes + 16,
        weight_bytes=constant_bytes(layer),
        stack_bytes=code.stack_bytes + 16,
        requires=fpu.requires,
    )


def _channel(code: Routine, layer: Conv, fpu: Fpu, span: Span) -> None:
    epilogue, window, pixel_bytes = Epilogue.of(layer), layer.columns, 4 * layer.channels
    inputs = singles(len(PRODUCTS), _INPUTS)
    weights = singles(len(PRODUCTS) + _INPUTS, window.taps)
    sums = singles(len(PRODUCTS) + _INPUTS + window.taps, span.pixels)
    uses = [
        (pixel * window.stride + tap * window.dilation, total, weight)
        for tap, weight in enumerate(weights)  # taps outermost, so that neighbouring adds are to different sums
        for pixel, total in enumerate(sums)
    ]
    columns = sorted({column for column, _, _ in uses if column in span.inside})

    fpu.start_sums(code, epilogue, [[total] for total in sums])
    with code.repeat(layer.rows.taps, _ROWS):
        code(f"ldr {_ADDRESS}, [{TABLE}], #4")
        fpu.load_weights(code, epilogue, weights)
        code(f"add {_ADDRESS}, {OFFSET}")
        addresses = _addresses(code, [column * pixel_bytes for column in columns])
        for first in range(0, len(columns), _INPUTS):
            held = dict(zip(columns[first:], inputs, strict=False))
            for value in held.values():
                code(f"vldr {value}, {next(addresses)}")
            fpu.multiply_add(code, [(total, held[column], weight) for column, total, weight in uses if column in held])
    code.add(TABLE, -4 * layer.rows.taps)
    code.add(WEIGHTS, -layer.weights[0].nbytes % 4)
    fpu.finish_sums(code, epilogue, [[total] for total in sums], weights[:1])
    code(f"mov {_ADDRESS}, {OUT}")
    addresses = _addresses(code, [pixel * pixel_bytes for pixel in range(span.pixels)])
    for total in sums:
        code(f"vstr {total}, {next(addresses)}")
    code(f"adds {OFFSET}, #4", f"adds {OUT}, #4")


def _addresses(code: Routine, offsets: list[int]) -> Iterator[str]:
    """Operands for rising offsets from `_ADDRESS`, which moves on whenever one is out of reach."""
    moved = 0
    for offset in offsets:
        if offset - moved > _REACH:
            step = offset + _REACH - moved
            code.add(_ADDRESS, step)
            moved += step
        yield f"[{_ADDRESS}, #{offset - moved}]"
