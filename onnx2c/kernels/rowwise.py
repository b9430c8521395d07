"""Make a `Kernel` of a C template for a layer that computes each row from that row alone."""

from __future__ import annotations

from typing import Any

from onnx2c.emit.unit import Unit
from onnx2c.ir.layers import Layer
from onnx2c.kernels.isa.mve import FLOAT_REQUIRES, Mve
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu, Feature

_STACK_BYTES = 192  # with that of arithmetic in software: floats, and 64-bit division


def has_helium_for(layer: Layer, cpu: Cpu) -> bool:
    return cpu.has(Feature.MVE if layer.is_integer else Feature.MVE_FLOAT)


def rowwise_kernel(
    name: str,
    template: str,
    layer: Layer,
    row_cycles: float,
    *,
    code_bytes: int,
    weight_bytes: int = 0,
    more_stack: int = 0,
    is_helium: bool = False,
    **values: Any,
) -> Kernel:
    """Only within an Attention may the channels vary, and then the C variable `length` has their number."""
    length = layer.channels if isinstance(layer.source.shape[3], int) else "length"

    def write(unit: Unit) -> str:
        if is_helium:
            unit.include("arm_mve.h")
        return render(template, layer=layer, unit=unit, n=length, is_helium=is_helium, **values)

    helium_requires = Mve.requires if layer.is_integer else FLOAT_REQUIRES
    return Kernel(
        name,
        write,
        lambda count: 30 + count * row_cycles,
        code_bytes,
        weight_bytes,
        stack_bytes=_STACK_BYTES + more_stack + 96 * is_helium,
        in_place=True,
        requires=helium_requires if is_helium else "",
    )
