"""QONNX's quantisers, as Brevitas and QKeras export them. Each rounds floats to a grid of any width, and gives floats.

Where the levels fit an integer type, the result is a dequantised tensor, so that the next layer runs in integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

import ml_dtypes
import numpy as np

from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require
from onnx2c.frontend.trace.tensor import Tensor, constant, elementwise
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, select
from onnx2c.ir.dtypes import FLOAT, INT8, INT16, UINT8, UINT16, DType, limits
from onnx2c.ir.scalar import Expr

DOMAINS = "qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas"  # Older exporters wrote the last two.

_WEIGHT_TYPES = np.dtype(ml_dtypes.int4), INT8, UINT8
_ACTIVATION_TYPES = INT8, UINT8, INT16, UINT16
_Definition = TypeVar("_Definition", bound=Callable[..., Tensor])


def _of_magnitude(operation: str, shift: float) -> Callable[[Expr], Expr]:
    def rounded(x: Expr) -> Expr:
        magnitude = apply(operation, abs(x) + shift)
        return select(x < 0, -magnitude, magnitude)

    return rounded


_ROUNDINGS: dict[str, Callable[[Expr], Expr]] = {
    "ROUND": lambda x: apply("rint", x),
    "HALF_EVEN": lambda x: apply("rint", x),
    "CEIL": lambda x: apply("ceil", x),
    "FLOOR": lambda x: apply("floor", x),
    "UP": _of_magnitude("ceil", 0),
    "DOWN": _of_magnitude("floor", 0),
    "HALF_UP": _of_magnitude("floor", 0.5),
    "HALF_DOWN": _of_magnitude("ceil", -0.5),
}


def _qonnx_op(*names: str) -> Callable[[_Definition], _Definition]:
    def register(function: _Definition) -> _Definition:
        for domain in DOMAINS:
            op(*names, domain=domain)(function)
        return function

    return register


@_qonnx_op("Quant", "IntQuant")
def integer_quantizer(
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    width: Tensor,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "ROUND",
) -> Tensor:
    """The bit width must be a constant. [QONNX](accuracy.md#qonnx) says how it runs."""
    x, scale, zero = x.cast(FLOAT), scale.cast(FLOAT), zero.cast(FLOAT)
    bits, rounding = _bit_width(width), _rounding(rounding_mode)
    if bits == 1 and signed:
        return _on_grid(lambda e, step, offset: _sign(e / step + offset), x, scale, zero, (-1, 1))
    span = _span(bits, signed, narrow)
    dtype = _level_type(x, zero, span)
    # A layer that also quantises may be one step off, as at a tie. That is slight only on a fine grid with rare ties.
    is_nearest = rounding_mode.upper() in ("ROUND", "HALF_EVEN")
    if dtype and bits >= 8 and is_nearest and _has_rare_ties(x, scale):
        zero = zero.cast(dtype)
        if span != limits(dtype):
            low, high = ((end - zero.cast(FLOAT)) * scale for end in span)
            x = elementwise(algebra.clip, x, low, high)
        return elementwise(algebra.dequantize, elementwise(algebra.quantize, x, scale, zero), scale, zero)
    return _on_grid(lambda e, step, offset: rounding(algebra.clip(e / step + offset, *span)), x, scale, zero, span)


@_qonnx_op("BipolarQuant")
def bipolar_quantizer(x: Tensor, scale: Tensor) -> Tensor:
    return _on_grid(lambda e, *_: _sign(e), x.cast(FLOAT), scale.cast(FLOAT), constant(0, FLOAT), (-1, 1))


@_qonnx_op("Trunc")
def truncate(
    x: Tensor,
    scale: Tensor,
    zero: Tensor,
    input_width: Tensor,
    width_or_scale: Tensor,
    output_width: Tensor | None = None,
    *,
    signed: int = 1,
    narrow: int = 0,
    rounding_mode: str = "FLOOR",
) -> Tensor:
    """Both forms, of five inputs and of six. Bit widths must be constants, and so must the scales of the second."""
    scale, zero, rounding = scale.cast(FLOAT), zero.cast(FLOAT), _rounding(rounding_mode)
    levels = (x.cast(FLOAT) / scale + zero).map(lambda e: apply("rint", e))
    if output_width is None:  # The first form does not clamp, so no integer type is sure to hold its levels.
        divisor = 2.0 ** (_bit_width(input_width) - _bit_width(width_or_scale))
        return ((levels / divisor).map(rounding) - zero) * scale
    output_scale, span = width_or_scale.cast(FLOAT), _span(_bit_width(output_width), signed, narrow)
    ratios = (output_scale / scale).require_constant("each of its scales")
    require(bool(np.all(ratios > 0)), "its scales are not positive")
    divisors = constant(2 ** np.rint(np.log2(ratios)), FLOAT)
    return _on_grid(
        lambda e, *_: rounding(algebra.clip(e, *span)), levels / divisors, output_scale, zero / divisors, span
    )


def _on_grid(level: Callable[..., Expr], x: Tensor, scale: Tensor, zero: Tensor, span: tuple[int, int]) -> Tensor:
    """`level(element, scale, zero)` gives a whole float within `span`, which is then taken back to a real number."""
    dtype = _level_type(x, zero, span)
    if dtype is None:
        return (elementwise(level, x, scale, zero) - zero) * scale

    def stored(*operands: Expr) -> Expr:
        return algebra.quantize(level(*operands), algebra.const(1, FLOAT), algebra.zero(dtype))

    return elementwise(algebra.dequantize, elementwise(stored, x, scale, zero), scale, zero.cast(dtype))


def _level_type(x: Tensor, zero: Tensor, span: tuple[int, int]) -> DType | None:
    """The narrowest type that kernels read, and that holds the levels and their zero points."""
    zeros = zero.constant
    if zeros is None or not zeros.size or np.any(zeros != np.rint(zeros)):
        return None
    low, high = min(span[0], zeros.min()), max(span[1], zeros.max())
    types = _WEIGHT_TYPES if current().is_constant(x.buffer) else _ACTIVATION_TYPES
    return next((dtype for dtype in types if limits(dtype)[0] <= low and high <= limits(dtype)[1]), None)


def _has_rare_ties(x: Tensor, scale: Tensor) -> bool:
    """Whether it is an activation with one scale. A power of two means fixed point, where ties are common."""
    scales = scale.constant
    if scales is None or scales.size != 1 or current().is_constant(x.buffer):
        return False
    return 0.5 < math.frexp(scales.item())[0] < 1


def _sign(x: Expr) -> Expr:
    return select(x >= 0, algebra.const(1, FLOAT), -1)


def _rounding(mode: str) -> Callable[[Expr], Expr]:
    return _ROUNDINGS[one_of(mode.upper(), _ROUNDINGS, "rounding_mode")]


def _bit_width(width: Tensor) -> int:
    values = np.unique(width.require_constant("its bit width"))
    require(len(values) == 1 and values[0] in range(1, 64), "its bit width is not one whole number from 1 to 63")
    return int(values[0])


def _span(bits: int, signed: int, narrow: int) -> tuple[int, int]:
    """The least and the greatest level."""
    dropped = 1 if narrow else 0
    return (-(2 ** (bits - 1)) + dropped, 2 ** (bits - 1) - 1) if signed else (0, 2**bits - 1 - dropped)
