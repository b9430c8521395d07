"""Operators on the bits of numbers."""

from __future__ import annotations

import numpy as np
from onnx import helper

from onnx2c.frontend.ops.casts import bit_cast
from onnx2c.frontend.tflite.emit import OnnxValue, cast, clip, node, nodes
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.integer_cell import DOMAIN
from onnx2c.frontend.tflite.operand import TfliteOperand, require
from onnx2c.frontend.tflite.registry import op
from onnx2c.frontend.trace import registry as onnx_registry
from onnx2c.ir.dtypes import BOOL, DType, bits

onnx_registry.op("BitCast", domain=DOMAIN)(bit_cast)  # ONNX's own is newer than the opset that is written


def _unsigned(dtype: DType) -> DType:
    require(dtype.kind in "iuf", "it is given a type that has no such bits")
    return np.dtype(f"uint{bits(dtype)}")


def _reinterpreted(x: OnnxValue, dtype: DType) -> OnnxValue:
    return nodes("BitCast", [x], [dtype], to=helper.np_dtype_to_tensor_dtype(dtype), domain=DOMAIN)[0]


@op("BITWISE_XOR")
def bitwise_xor(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node("BitwiseXor", a.raw, b.raw)


@op("STABLEHLO_AND")
def bitwise_and(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node("And" if a.raw.dtype == BOOL else "BitwiseAnd", a.raw, b.raw)


@op("STABLEHLO_OR")
def bitwise_or(a: TfliteOperand, b: TfliteOperand) -> OnnxValue:
    return node("Or" if a.raw.dtype == BOOL else "BitwiseOr", a.raw, b.raw)


@op("RIGHT_SHIFT")
def right_shift(x: TfliteOperand, count: TfliteOperand) -> OnnxValue:
    dtype, unsigned = x.raw.dtype, _unsigned(x.raw.dtype)
    steps = cast(clip(count.raw, 0, bits(dtype) - 1), unsigned)
    if dtype == unsigned:
        return x.raw >> steps
    # ONNX shifts only unsigned integers, so the number is first moved into their range.
    half = np.asarray(2 ** (bits(dtype) - 1), unsigned)
    return cast((cast(x.raw, unsigned) + half >> steps) - node("BitShift", half, steps, direction="RIGHT"), dtype)


@op("STABLEHLO_SHIFT_LEFT")
def shift_left(x: TfliteOperand, count: TfliteOperand) -> OnnxValue:
    unsigned = _unsigned(x.raw.dtype)
    return cast(cast(x.raw, unsigned) << cast(count.raw, unsigned), x.raw.dtype)


@op("BITCAST")
def bitcast(x: TfliteOperand, *, result: TfliteTensor) -> OnnxValue:
    # The last axis of the narrower side holds the pieces of the wider one, with the lowest first.
    source, target = _unsigned(x.raw.dtype), _unsigned(result.dtype)
    y = _reinterpreted(x.raw, source)
    if bits(source) > bits(target):
        y = cast(node("Unsqueeze", y, [-1]) >> np.arange(0, bits(source), bits(target)), target)
    elif bits(source) < bits(target):
        require(x.extent(-1) * bits(source) == bits(target), "its last axis does not fill one element of its result")
        pieces = [cast(node("Gather", y, k, axis=-1), target) << k * bits(source) for k in range(x.extent(-1))]
        y = sum(pieces[1:], pieces[0])
    return _reinterpreted(y, result.dtype)
