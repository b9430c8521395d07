"""Make a `Kernel` of a C template for a layer that computes each row from that row alone."""

from __future__ import annotations

from typing import Any

from onnx2c.emit.unit import Unit
from onnx2c.ir.layers import Layer
from onnx2c.kernels.isa.dialect import PLAIN, Dialect
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render

_STACK_BYTES = 192  # with that of arithmetic in software: floats, and 64-bit division


def rowwise_kernel(
    name: str,
    template: str,
    layer: Layer,
    row_cycles: float,
    *,
    code_bytes: int,
    weight_bytes: int = 0,
    more_stack: int = 0,
    dialect: Dialect = PLAIN,
    **values: Any,
) -> Kernel:
    """Only within an Attention may the channels vary, and then the C variable `length` has their number."""
    length = layer.channels if isinstance(layer.source.shape[3], int) else "length"

    def write(unit: Unit) -> str:
        dialect.include(unit)
        return render(template, layer=layer, unit=unit, n=length, dialect=dialect, **values)

    return Kernel(
        name,
        write,
        lambda count: 30 + count * row_cycles,
        code_bytes,
        weight_bytes,
        stack_bytes=_STACK_BYTES + more_stack + dialect.stack_bytes,
        in_place=True,
        requires=dialect.requires,
    )
