"""DequantizePacked: the block formats of GGUF, each as a formula for element `j` of a block."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from onnx2c.frontend.load.stored import dtype_of
from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same
from onnx2c.frontend.trace.tensor import Tensor, build, constant
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, bitcast, cast, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT8, INT16, INT32
from onnx2c.ir.scalar import Expr

_NONLINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


@dataclass(frozen=True)
class _Block:
    data: Tensor
    start: Dim

    def byte(self, at: Dim) -> Expr:
        return cast(self.data.flat(self.start + at), INT32)

    def signed(self, at: Dim) -> Expr:
        return cast(bitcast(self.data.flat(self.start + at), INT8), FLOAT)

    def word(self, at: int, size: int) -> Expr:
        return sum((apply("shl", self.byte(at + k), 8 * k) for k in range(1, size)), self.byte(at))

    def half(self, at: int) -> Expr:
        return cast(bitcast(cast(self.word(at, 2), INT16), np.dtype(np.float16)), FLOAT)

    def code(self, at: Dim, bits: int, run: int, j: Dim) -> Expr:
        """Codes fill the low bits of a run of bytes first, then their next bits, and then the next run."""
        planes = 8 // bits
        byte = self.byte(at + j // (run * planes) * run + j % run)
        return apply("shr", byte, j // run % planes * bits) & ((1 << bits) - 1)

    def five_bits(self, at: int, j: Dim) -> Expr:
        return self.code(at + 4, 4, 16, j) + 16 * self.code(at, 1, 1, j)


def _times(scale: Expr, *factors: Expr) -> Expr:
    for factor in factors:
        scale *= cast(factor, FLOAT)
    return scale


def _looked_up(table: Sequence[int], code: Expr) -> Expr:
    return constant(table, INT8)[algebra.trusted_index(code, 0, len(table) - 1)]


def _q2_k(b: _Block, j: Dim) -> Expr:
    scale, least = b.code(j // 16, 4, 1, 0), b.code(j // 16, 4, 1, 1)
    return _times(b.half(80), scale, b.code(16, 2, 32, j)) - _times(b.half(82), least)


def _q3_k(b: _Block, j: Dim) -> Expr:
    scale = b.code(96, 4, 8, j // 16) + 16 * b.code(104, 2, 4, j // 16) - 32
    return _times(b.half(108), scale, b.code(32, 2, 32, j) + 4 * b.code(0, 1, 32, j) - 4)


def _with_six_bit_scales(b: _Block, j: Dim, code: Expr) -> Expr:
    def six_bits(which: int) -> Expr:
        own = b.byte(4 + 4 * which + j // 32 % 4)
        later = b.code(12 + j // 32 % 4, 4, 1, which) + 16 * apply("shr", own, 6)
        return select(apply("lt", j, 128), own & 63, later)

    return _times(b.half(0), six_bits(0), code) - _times(b.half(2), six_bits(1))


def _q6_k(b: _Block, j: Dim) -> Expr:
    return _times(b.half(208), b.signed(192 + j // 16), b.code(0, 4, 64, j) + 16 * b.code(128, 2, 32, j) - 32)


def _iq4_xs(b: _Block, j: Dim) -> Expr:
    scale = b.code(4, 4, 1, j // 32) + 16 * b.code(2, 2, 1, j // 32) - 32
    return _times(b.half(0), scale, _looked_up(_NONLINEAR, b.code(8, 4, 16, j)))


def _tq1_0(b: _Block, j: Dim) -> Expr:
    def digit(at: int, run: int, k: Dim) -> Expr:
        shifted = b.byte(at + k % run) * apply("pow", algebra.const(3, INT32), k // run)
        return apply("shr", (shifted & 255) * 3, 8) - 1

    late = select(apply("lt", j, 240), digit(32, 16, j - 160), digit(48, 4, j - 240))
    return _times(b.half(52), select(apply("lt", j, 160), digit(0, 32, j), late))


def _mxfp4(b: _Block, j: Dim) -> Expr:
    exponent = b.byte(0)
    scale = select(exponent < 2, apply("shl", 1 << 21, exponent), apply("shl", exponent - 1, 23))
    return _times(bitcast(scale, FLOAT), _looked_up(_DOUBLED_FLOAT4, b.code(1, 4, 16, j)))


def _nvfp4(b: _Block, j: Dim) -> Expr:
    byte = b.byte(j // 16)
    small = cast(bitcast(cast(byte & 127, INT8), np.dtype(ml_dtypes.float8_e4m3fn)), FLOAT)
    scale = select(byte.eq(127), 0, select(byte.eq(255), 240, small / 2))
    return _times(scale, _looked_up(_DOUBLED_FLOAT4, b.code(4, 4, 8, j)))


# Elements in a block, its bytes, and the formula.
FORMATS: dict[str, tuple[int, int, Callable[[_Block, Dim], Expr]]] = {
    "gguf:q1_0": (128, 18, lambda b, j: _times(b.half(0), 2 * b.code(2, 1, 1, j) - 1)),
    "gguf:q2_0": (64, 18, lambda b, j: _times(b.half(0), b.code(2, 2, 1, j) - 1)),
    "gguf:q4_0": (32, 18, lambda b, j: _times(b.half(0), b.code(2, 4, 16, j) - 8)),
    "gguf:q4_1": (32, 20, lambda b, j: _times(b.half(0), b.code(4, 4, 16, j)) + b.half(2)),
    "gguf:q5_0": (32, 22, lambda b, j: _times(b.half(0), b.five_bits(2, j) - 16)),
    "gguf:q5_1": (32, 24, lambda b, j: _times(b.half(0), b.five_bits(4, j)) + b.half(2)),
    "gguf:q8_0": (32, 34, lambda b, j: b.half(0) * b.signed(2 + j)),
    "gguf:q8_1": (32, 36, lambda b, j: b.half(0) * b.signed(4 + j)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, lambda b, j: _with_six_bit_scales(b, j, b.code(16, 4, 32, j))),
    "gguf:q5_k": (256, 176, lambda b, j: _with_six_bit_scales(b, j, b.code(48, 4, 32, j) + 16 * b.code(16, 1, 32, j))),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:q8_k": (256, 292, lambda b, j: bitcast(b.word(0, 4), FLOAT) * b.signed(4 + j)),
    "gguf:iq4_nl": (32, 18, lambda b, j: _times(b.half(0), _looked_up(_NONLINEAR, b.code(2, 4, 16, j)))),
    "gguf:iq4_xs": (256, 136, _iq4_xs),
    "gguf:tq1_0": (256, 54, _tq1_0),
    "gguf:tq2_0": (256, 66, lambda b, j: _times(b.half(64), b.code(0, 2, 32, j) - 1)),
    "gguf:mxfp4": (32, 17, _mxfp4),
    "gguf:nvfp4": (64, 36, _nvfp4),
}


@op("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int = 1) -> Tensor:
    """Not the IQ1, IQ2 and IQ3 formats, which need codebooks."""
    count, size, element = FORMATS[one_of(format, FORMATS, "format")]
    require(min(shape, default=-1) >= 0 and shape[-1] % count == 0, f"its rows are not whole blocks of {count}")
    blocks = math.prod(shape) // count
    same(x.size, blocks * size, "the bytes that it has and those that its shape needs")
    y = build([blocks, count], lambda block, j: cast(element(_Block(x, block * size), j), dtype_of(output_dtype)))
    return y.reshape(shape)
