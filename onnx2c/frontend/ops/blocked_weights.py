"""ONNX Runtime's weight-only quantisation. The weights stay packed in flash, and are dequantised as they are read."""

from __future__ import annotations

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from onnx2c.frontend.ops.matrix import blocked_dense, matmul
from onnx2c.frontend.ops.quantization import MICROSOFT, dequantized
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import broadcast_shapes, normal_axis, require, same
from onnx2c.frontend.trace.tensor import Tensor, build, constant, replaced
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT64, UINT8
from onnx2c.ir.scalar import Expr

_CODE_TYPES = {2: np.dtype(ml_dtypes.uint2), 4: np.dtype(ml_dtypes.uint4), 8: UINT8}
_INT8_ACCURACY = 4  # the level at which MatMulNBits may round its input to int8
_FP4 = [sign * twelfths / 12 for sign in (1, -1) for twelfths in (0, 1 / 16, 8, 12, 4, 6, 2, 3)]
_NF4 = [-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0]
_NF4 += [0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1]


def _unpacked(packed: Tensor, bits: int, shape: Sequence[Dim]) -> Tensor:
    """The codes in bytes whose every row starts a new byte. Constants fold to a packed type, and so do not grow."""
    require(bits in _CODE_TYPES, f"its bits are {bits}, but must be 2, 4 or 8")
    require(bool(shape), "its scales have no axes")
    per_byte = 8 // bits
    rows = packed.reshape([*shape[:-1], dims.ceil_divide(shape[-1], per_byte)])
    same(rows.size, packed.size, "the bytes that its codes need and those that it has")

    def code(*at: Dim) -> Expr:
        byte = rows[(*at[:-1], at[-1] // per_byte)]
        return cast(apply("shr", byte, at[-1] % per_byte * bits) & (2**bits - 1), _CODE_TYPES[bits])

    return rows if bits == 8 else build(shape, code)


@op("MatMulNBits", domain=MICROSOFT)
def matmul_n_bits(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    accuracy_level: int = 0,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Tensor:
    """Multiplies in integers at an `accuracy_level` of 4, and otherwise in float32. Not with `weight_prepacked`."""
    require(not weight_prepacked, "its weights are packed for a GPU")
    require(min(K, N, block_size) > 0, "its K, N or block_size is not positive")
    blocks = -(-K // block_size)
    codes = _unpacked(b, bits, [N, blocks * block_size])
    same(scales.size, N * blocks, "the numbers of its scales and of its blocks")
    if zeros and zeros.dtype == UINT8:
        zeros = _unpacked(zeros, bits, [N, blocks])
    same((zeros or scales).size, scales.size, "the numbers of its zero points and of its scales")
    require(not groups or groups.size in (K, blocks * block_size), "its g_idx has neither K entries nor whole blocks")

    def weight(k: Dim, n: Dim) -> Expr:
        block = n * blocks + (algebra.checked_index(groups.flat(k), blocks) if groups else k // block_size)
        zero = zeros.flat(block) if zeros else algebra.const(2 ** (bits - 1), codes.dtype)
        code = codes[n, k] if zero.dtype == codes.dtype else cast(codes[n, k], FLOAT)
        return dequantized(code, cast(scales.flat(block), FLOAT), zero)

    require(a.rank > 0, "its input is a scalar")
    x = a.cast(FLOAT).reshape([*a.shape[:-1], same(a.shape[-1], K, "the inner sizes of its matrices")])
    weights = build([K, N], weight)
    y = blocked_dense(x, weights.transpose([1, 0]), rounds_source=True) if accuracy_level == _INT8_ACCURACY else None
    y = y or matmul(x, weights)
    return (y + bias.cast(FLOAT) if bias else y).cast(a.dtype)


@op("MatMulBnb4", domain=MICROSOFT)
def matmul_bnb4(
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,
    transB: int = 1,
) -> Tensor:
    require(quant_type in (0, 1) and block_size > 0, "it needs a positive block_size, and FP4 or NF4 codes")
    same(b.size, (N * K + 1) // 2, "the bytes that it has and those that its codes need")
    same(scales.size, dims.ceil_divide(N * K, block_size), "the numbers of its scales and of its blocks")
    levels = constant(_NF4 if quant_type else _FP4, FLOAT)

    def weight(n: Dim, k: Dim) -> Expr:
        at = n * K + k
        code = apply("shr", b.flat(at // 2), 4 - at % 2 * 4) & 15
        return levels[algebra.trusted_index(code, 0, 15)] * cast(scales.flat(at // block_size), FLOAT)

    weights = build([N, K], weight)
    return matmul(a.cast(FLOAT), weights.transpose([1, 0]) if transB else weights).cast(a.dtype)


@op("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    data: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Tensor:
    along, blocked = normal_axis(gather_axis, data.rank), normal_axis(quantize_axis, data.rank)
    middle = 2 ** (bits - 1) if data.dtype == UINT8 else 0
    if data.dtype == UINT8:
        data = _unpacked(data, bits, [*data.shape[:-1], data.shape[-1] * 8 // bits])
        zeros = zeros and _unpacked(zeros, bits, scales.shape)
    block = block_size or data.shape[blocked]
    blocks = replaced(data.shape, blocked, dims.ceil_divide(data.shape[blocked], block))
    for extent, joint in zip(blocks, broadcast_shapes(blocks, scales.shape, (zeros or scales).shape), strict=True):
        same(extent, joint, "the shapes of its scales and of its blocks")
    extent = data.shape[along]

    def element(*at: Dim) -> Expr:
        index = cast(indices[at[along : along + indices.rank]], INT64)
        source = [*at[:along], algebra.checked_index(index, extent), *at[along + indices.rank :]]
        place = replaced(source, blocked, source[blocked] // block)
        zero = zeros.broadcast_at(place) if zeros else algebra.const(middle, data.dtype)
        value = dequantized(data[source], cast(scales.broadcast_at(place), FLOAT), zero)
        return cast(algebra.select((index >= -extent) & (index < extent), value, 0), scales.dtype)

    return build([*data.shape[:along], *indices.shape, *data.shape[along + 1 :]], element)
