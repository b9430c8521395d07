"""Kernels for a Spectrum. Even and odd samples are the two parts of a complex signal of half the length.

That is transformed, and a last loop tells the two spectra apart and joins them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers import Layer, Spectrum
from onnx2c.kernels.floats import _SLOW_TO_FUSE
from onnx2c.kernels.fourier.arithmetic import Arithmetic, Scalars, Unfused, Vectors
from onnx2c.kernels.fourier.passes import as_floats, passes, places
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu, Feature

_SOFT_FLOAT_CYCLES = 45  # for one operation, with loads and stores among them
_CYCLES = {Scalars: 1.25, Unfused: 1.1, Vectors: 1.8}
_JOIN_OPERATIONS = 26  # for two bins in each lane


def portable(layer: Spectrum, cpu: Cpu) -> Kernel:
    """Radix 8 suits 32 registers. In soft float it would only add code."""
    is_soft = cpu.has(Feature.THUMB) and not cpu.has(Feature.FPU)
    return _kernel(layer, _radices(layer.length // 2, 4 if is_soft else 8), Scalars, is_soft=is_soft)


def kernels(layer: Layer, cpu: Cpu) -> Iterator[Kernel]:
    if not isinstance(layer, Spectrum):
        return
    if cpu.has(Feature.MVE_FLOAT) and layer.length % 16 == 0:  # then every loop takes whole vectors
        yield _kernel(layer, _radices(layer.length // 2, 4), Vectors)
    if cpu.has(Feature.FPU) and cpu.name.partition("+")[0] in _SLOW_TO_FUSE:
        yield _kernel(layer, _radices(layer.length // 2, 8), Unfused)


def _radices(length: int, widest: int) -> list[int]:
    """Powers of two in the fewest passes, and then the odd primes."""
    radices: list[int] = []
    for radix in (widest, 4, *range(2, length + 1)):
        while length // math.prod(radices) % radix == 0:
            radices.append(radix)
    return radices


def _kernel(layer: Spectrum, radices: Sequence[int], arithmetic: type[Arithmetic], *, is_soft: bool = False) -> Kernel:
    length, width, is_vector = layer.length, arithmetic.width, arithmetic is Vectors
    steps = passes((layer.taper * 0.5).astype(FLOAT), radices, arithmetic)  # the join gives twice each bin
    order = (places(radices)[:, None] + np.arange(width)).astype(np.uint16)
    # The join has twice the lanes, as it keeps real and imaginary parts apart.
    lanes = 4 if is_vector else 1
    turns = as_floats(-1j * np.exp(-2j * np.pi * np.arange(1, length // 4 + 1) / length))
    turns = turns.reshape(-1, lanes, 2).swapaxes(1, 2)
    # Rows that do not hold whole vectors are copied into one.
    is_copied = layer.rows.taps > 1 and layer.channels % 4 != 0
    row = length if is_copied else layer.channels
    run = math.gcd(row, length // radices[0])

    def write(unit: Unit) -> str:
        if is_vector:
            unit.include("arm_mve.h")
        values = {"passes": steps, "order": order, "turns": turns, "is_copied": is_copied, "row": row, "run": run}
        return render("fourier/frame.c.j2", layer=layer, unit=unit, width=width, lanes=lanes, **values)

    operations = len(turns) * _JOIN_OPERATIONS + 6 * length // run + 8 * layer.rows.taps * is_copied
    for step in steps:
        operations += (
            length // (2 * step.radix) * (step.body.operations + 6) + step.span * step.loads.operations
        ) // width
    written = _JOIN_OPERATIONS + sum(step.body.operations + step.loads.operations + 12 for step in steps)
    cycles = operations * (_SOFT_FLOAT_CYCLES if is_soft else _CYCLES[arithmetic])
    return Kernel(
        name=f"{arithmetic.name} fft",
        write=write,
        cycles=lambda count: 60 + count * cycles,
        code_bytes=200 + written * (12 if is_soft else 5),
        weight_bytes=order.nbytes + turns.nbytes + sum(step.factors.nbytes for step in steps),
        scratch_bytes=4 * length * (layer.is_power + is_copied),
        stack_bytes=200 + 24 * width * max(radices),
        requires=arithmetic.requires,
    )
