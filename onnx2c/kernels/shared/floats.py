"""For floats, in plain C."""

from __future__ import annotations

import numpy as np

from onnx2c.emit.unit import Unit
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.layers import Conv
from onnx2c.kernels.gemm.floats.tile import constant_bytes, decoding_bytes, decoding_cycles
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import float_literal, render
from onnx2c.target.cpu import Cpu

_CODE_BYTES = 560
_CALL_BYTES = 96  # what each layer adds: its table, and the call


def skips_padding_safely(layer: Conv) -> bool:
    """Zero times an infinite weight is a NaN, which a kernel that leaves out the padding would miss."""
    is_safe = not layer.pads_columns or bool(np.isfinite(layer.weights).all())
    return layer.allows(is_safe, "one of its weights is not finite. Correct that")


def kernel(layer: Conv, cpu: Cpu) -> Kernel:
    filters, rows, columns, depth = layer.weights.shape
    dtype = layer.weights.dtype
    weight_type, is_scaled = value_type(dtype), layer.scales is not None
    shape = {
        "channels": layer.channels,
        "out_channels": filters,
        "filters": filters // layer.groups,
        "depth": depth,
        "row_taps": rows,
        "column_taps": columns,
        "stride": layer.columns.stride,
        "dilation": layer.columns.dilation,
    }

    def write(unit: Unit) -> str:
        convolve = unit.function(
            "convolve",
            _parameters(weight_type, is_scaled=is_scaled),
            lambda: render(
                "shared/floats.c.j2", unit=unit, dtype=dtype, W=weight_type, is_scaled=is_scaled, fields=shape
            ),
            code_bytes=_CODE_BYTES,
        )
        arrays = {"weights": layer.weights, "bias": layer.bias}
        arrays |= {} if layer.scales is None else {"scales": layer.scales}
        arguments = [
            unit.constant("shape", np.array(list(shape.values()), INT32)),
            *(unit.weights(hint, array) for hint, array in arrays.items()),
            *(str(unit.size(n)) for n in (layer.source.shape[2], layer.result.shape[2], layer.columns.before)),
            *map(float_literal, (layer.low, layer.high)),
        ]
        return f"{convolve.call('rows', 'out', *arguments)};"

    step = cpu.cycles(float_load=2, float_multiply_add=2, float=4 * is_scaled, alu=2, branch=1)
    step += 2 * decoding_cycles(dtype, cpu)
    tap, loop = cpu.cycles(load=4, alu=9, branch=2) + depth * step, cpu.cycles(load=2, alu=4, branch=1)
    pair_cycles = cpu.cycles(divide=1, float=8, load=10, alu=16, branch=4) + rows * (loop + columns * tap)
    return Kernel(
        name="shared conv",
        write=write,
        cycles=lambda count: 6 * loop + count * upper(layer.result.shape[2]) * (filters + 1) // 2 * pair_cycles,
        code_bytes=_CODE_BYTES + 2 * decoding_bytes(dtype),
        weight_bytes=constant_bytes(layer) + _CALL_BYTES,
        stack_bytes=288,
        is_general=True,
        code_key=("shared float conv", dtype, is_scaled),
    )


def _parameters(weight_type: str, *, is_scaled: bool) -> list[str]:
    pointers = ["const float *const *rows", "float *out", "const int32_t *shape"]
    pointers += [f"const {weight_type} *weights", "const float *bias"]
    if is_scaled:
        pointers.append("const float *scales")
    return [*pointers, "int32_t width", "int32_t out_width", "int32_t before", "float low", "float high"]
