"""Plain C for every layer. These take any shape and the least scratch, so they can stand in for tuned kernels."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import singledispatch
from typing import Any

import numpy as np

from onnx2c.emit.unit import Unit
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers import (
    Add,
    Attention,
    BlockedDense,
    ChannelSum,
    Conv,
    Layer,
    MatMul,
    Normalization,
    Pool,
    Softmax,
    Spectrum,
)
from onnx2c.kernels import fourier, normalization, products, softmax
from onnx2c.kernels.gemm import blocked
from onnx2c.kernels.gemm.floats.tile import decoding_bytes, decoding_cycles
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.kernels.weights import nibbles, stored_weights
from onnx2c.target.cpu import Cpu

NO_STAND_IN = "onnx2c: the weights file is packed for"
_LIBRARY_STACK = 64  # of arithmetic in software: floats, and 64-bit division


@singledispatch
def kernel(layer: Layer, cpu: Cpu) -> Kernel:
    raise NotImplementedError(type(layer))


def stand_in(layer: Layer, cpu: Cpu, tuned: Kernel) -> Kernel:
    """What is compiled where a tuned kernel cannot be. It must work in the memory that was planned for that one."""
    plain = kernel(layer, cpu)
    if tuned.write_portable:
        return dataclasses.replace(plain, write=tuned.write_portable)
    if layer.is_replaceable and isinstance(layer, Conv):  # a second copy of the weights would double the file
        error = f'#error "{NO_STAND_IN} {cpu.name}. Build for that with GCC or Clang, or compile with --cpu generic."'
        return dataclasses.replace(plain, write=lambda _: f"{error}\n(void)out;")
    if plain.in_place or not tuned.in_place:
        return plain
    pixel_bytes = layer.channels * layer.source.dtype.itemsize
    assert isinstance(layer, Conv) and layer.weights.shape[1:3] == (1, 1) and tuned.scratch_bytes >= pixel_bytes
    return dataclasses.replace(
        plain, write=lambda unit: conv_body(layer, unit, copies_pixel=True), scratch_bytes=pixel_bytes, in_place=True
    )


def _body(template: str, layer: Layer, unit: Unit, **values: Any) -> str:
    return render(
        f"portable/{template}.c.j2",
        layer=layer,
        unit=unit,
        T=value_type(layer.source.dtype),
        S="int32_t" if layer.is_integer else "float",  # of sums
        width=lambda: unit.size(layer.source.shape[2]),
        out_width=lambda: unit.size(layer.result.shape[2]),
        **values,
    )


def _kernel(
    name: str, layer: Layer, cpu: Cpu, write: Callable[[Unit], str], element_cycles: float, code_bytes: int, **rest: Any
) -> Kernel:
    row = layer.source if layer.sums_rows else layer.result
    row_cycles, call = element_cycles * upper(row.shape[2] * row.shape[3]), cpu.cycles(load=8, store=8, alu=6, branch=2)
    figures: dict[str, Any] = {"weight_bytes": 0, "stack_bytes": 128 + _LIBRARY_STACK * (not layer.is_integer)} | rest
    return Kernel(
        f"portable {name}", write, lambda count: call + count * row_cycles, code_bytes, is_general=True, **figures
    )


def _result_cycles(layer: Layer, cpu: Cpu) -> float:
    if layer.is_integer:
        return cpu.cycles(long_multiply=1, load=2, alu=10, store=1, branch=1)
    return cpu.cycles(float_compare=1, float_load=1, float_store=1, alu=6, branch=1)


@kernel.register
def _conv(layer: Conv, cpu: Cpu) -> Kernel:
    product = (
        cpu.cycles(multiply_add=1)
        if layer.is_integer
        else cpu.cycles(float_multiply_add=1, float=layer.scales is not None)
    )
    product += decoding_cycles(layer.weights.dtype, cpu)
    tap = cpu.cycles(alu=8, branch=1) + layer.weights.shape[3] * (product + cpu.cycles(load=1.5, alu=1, branch=1))
    weights, offsets = _conv_weights(layer)
    return _kernel(
        "conv",
        layer,
        cpu,
        lambda unit: conv_body(layer, unit),
        _result_cycles(layer, cpu) + layer.rows.taps * layer.columns.taps * tap,
        code_bytes=260 + decoding_bytes(layer.weights.dtype),
        weight_bytes=weights.nbytes + 4 * len(layer.bias) * (1 + layer.is_integer + (offsets is not None)),
        stack_bytes=144 + _LIBRARY_STACK * (not layer.is_integer),
    )


def _conv_weights(layer: Conv) -> tuple[Array, Array | None]:
    weights, offsets = stored_weights(layer.weights, layer.weight_bits)
    return nibbles(weights.ravel(), 0) if layer.weight_bits == 4 else weights, offsets


def conv_body(
    layer: Conv, unit: Unit, *, copies_pixel: bool = False, records: tuple[str, int, int] | None = None
) -> str:
    """With `records` it reads a float kernel's own table, which is given with its block and the filters of a group."""
    weights, offsets = _conv_weights(layer)
    padding = np.full(layer.weights.shape[3], layer.padding, layer.source.dtype)
    return _body(
        "conv",
        layer,
        unit,
        copies_pixel=copies_pixel,
        records=records,
        W=value_type(weights.dtype),
        weights=records[0] if records else unit.weights("weights", weights),
        offsets=None if offsets is None else unit.weights("weight_offsets", offsets),
        padding=(unit.weights if layer.is_integer else unit.constant)("padding", padding)
        if layer.pads_columns
        else None,
    )


@kernel.register
def _pool(layer: Pool, cpu: Cpu) -> Kernel:
    tap = cpu.cycles(load=1, alu=6, branch=2, float=not layer.is_integer)
    cycles = _result_cycles(layer, cpu) + layer.rows.taps * layer.columns.taps * tap
    return _kernel("pool", layer, cpu, lambda unit: _body("pool", layer, unit), cycles, code_bytes=220)


@kernel.register
def _channel_sum(layer: ChannelSum, cpu: Cpu) -> Kernel:
    cycles = cpu.cycles(load=1, alu=4, branch=1, float=not layer.is_integer)
    return _kernel("channel_sum", layer, cpu, lambda unit: _body("channel_sum", layer, unit), cycles, code_bytes=80)


@kernel.register
def _add(layer: Add, cpu: Cpu) -> Kernel:
    cycles = cpu.cycles(load=2, multiply_add=2, alu=6, store=1, branch=1)
    return _kernel(
        "add", layer, cpu, lambda unit: _body("add", layer, unit), cycles, 100, stack_bytes=64, in_place=True
    )


kernel.register(BlockedDense, blocked.portable)
kernel.register(Attention, products.portable)
kernel.register(MatMul, products.portable)
kernel.register(Normalization, normalization.portable)
kernel.register(Softmax, softmax.portable)
kernel.register(Spectrum, fourier.portable)
