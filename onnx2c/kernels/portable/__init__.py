"""Plain C for every layer. These take any shape and the least scratch, so they can stand in for tuned kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from onnx2c.ir.c_types import value_type
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import Add, ChannelSum, Conv, Layer, Pool, Softmax, Spectrum
from onnx2c.kernels import fourier
from onnx2c.kernels.geometry import in_bytes, padded
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu, Feature

_SOFT_FLOAT_CYCLES = 60  # for one operation
_LIBRARY_STACK = 64  # of arithmetic in software: floats, and 64-bit division
_LEVELS = 256


def kernel(layer: Layer, cpu: Cpu) -> Kernel:
    if isinstance(layer, Spectrum):
        return fourier.portable(layer, cpu)
    name, cycles_each, code_bytes = _estimates(layer)
    row = layer.source if isinstance(layer, ChannelSum) else layer.result
    row_cycles = _slowdown(layer, cpu) * cycles_each * upper(row.shape[2] * row.shape[3])
    return Kernel(
        name=f"portable {name.removeprefix('integer_')}",
        write=lambda unit: render(f"portable/{name}.c.j2", **_values(layer, unit)),
        cycles=lambda count: 30 + count * row_cycles,
        code_bytes=code_bytes,
        weight_bytes=_weight_bytes(layer),
        stack_bytes=_stack_bytes(layer),
        in_place=isinstance(layer, Add | Softmax),
    )


def _slowdown(layer: Layer, cpu: Cpu) -> float:
    """How many times longer plain C takes for the layer than on a Cortex-M4."""
    if cpu.has(Feature.THUMB) and not (layer.is_integer or cpu.has(Feature.FPU)):
        return _SOFT_FLOAT_CYCLES / 3
    return 1.6 if cpu.has(Feature.THUMB) and not cpu.has(Feature.THUMB2) else 1


def stand_in(layer: Layer, cpu: Cpu, tuned: Kernel) -> Kernel:
    """What is compiled where a tuned kernel cannot be. It must work in the memory that was planned for that one."""
    plain = kernel(layer, cpu)
    if plain.in_place or not tuned.in_place:
        return plain
    pixel_bytes = layer.channels * layer.source.dtype.itemsize
    assert isinstance(layer, Conv) and layer.weights.shape[1:3] == (1, 1) and tuned.scratch_bytes >= pixel_bytes
    return dataclasses.replace(
        plain,
        write=lambda unit: render("portable/conv.c.j2", **_values(layer, unit) | {"copies_pixel": True}),
        scratch_bytes=pixel_bytes,
        in_place=True,
    )


def _estimates(layer: Layer) -> tuple[str, float, int]:
    """The template's name, the cycles for each element of a row, and the bytes of code."""
    if isinstance(layer, Conv):
        return "conv", 25 + layer.rows.taps * layer.columns.taps * (12 + 8 * layer.weights.shape[3]), 260
    if isinstance(layer, Pool):
        return "pool", 20 + 14 * layer.rows.taps * layer.columns.taps, 220
    if isinstance(layer, Softmax):
        if not layer.is_integer:
            return "softmax", 90, 400
        return ("integer_softmax", 20, 1200) if _has_many_classes(layer) else ("integer_softmax", 40, 1000)
    return ("add", 16, 100) if isinstance(layer, Add) else ("channel_sum", 9, 80)


def _stack_bytes(layer: Layer) -> int:
    frame = 144 if isinstance(layer, Conv) else 128 if isinstance(layer, Pool | Softmax) else 64
    calls_library = not layer.is_integer or isinstance(layer, Softmax)
    return frame + _LIBRARY_STACK * calls_library + _LEVELS * _has_many_classes(layer)


def _weight_bytes(layer: Layer) -> int:
    if isinstance(layer, Conv):
        weights, offsets = in_bytes(layer.weights)
        return weights.nbytes + 4 * len(layer.bias) * (1 + layer.is_integer + (offsets is not None))
    return _exponentials(layer).nbytes if isinstance(layer, Softmax) and layer.is_integer else 0


def _has_many_classes(layer: Layer) -> bool:
    """With more classes than levels, a Softmax works out each level's result once, in a table on the stack."""
    return isinstance(layer, Softmax) and layer.is_integer and layer.channels >= _LEVELS


def _exponentials(layer: Softmax) -> Array:
    """With an entry for every distance, a look-up needs no test."""
    assert layer.exponentials is not None
    return padded(layer.exponentials, _LEVELS if _has_many_classes(layer) else 1)


def _values(layer: Layer, unit: Unit) -> dict[str, Any]:
    values = {
        "layer": layer,
        "unit": unit,
        "T": value_type(layer.source.dtype),
        "S": "int32_t" if layer.is_integer else "float",  # of sums
        "width": lambda: unit.size(layer.source.shape[2]),
        "out_width": lambda: unit.size(layer.result.shape[2]),
    }
    if isinstance(layer, Softmax) and layer.is_integer:
        return values | {"exponentials": _exponentials(layer), "has_many": _has_many_classes(layer)}
    return values | (_conv_constants(layer, unit.constant) if isinstance(layer, Conv) else {})


def _conv_constants(layer: Conv, store: Callable[[str, Any], str]) -> dict[str, Any]:
    weights, offsets = in_bytes(layer.weights)
    padding = np.full(weights.shape[3], layer.padding, layer.source.dtype)
    return {
        "copies_pixel": False,
        "W": value_type(weights.dtype),
        "weights": store("weights", weights),
        "offsets": None if offsets is None else store("weight_offsets", offsets),
        "padding": store("padding", padding) if layer.pads_columns else None,
    }
