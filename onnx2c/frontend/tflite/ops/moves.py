"""Operators that move elements as they are stored, whatever their scales."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from tflite import MirrorPadMode

from onnx2c.frontend.tflite.emit import Held, OnnxValue, backwards, node, nodes, part, reshape, vector
from onnx2c.frontend.tflite.file import TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, require, zero_of
from onnx2c.frontend.tflite.ops.layers import channels_first, channels_last
from onnx2c.frontend.tflite.registry import op
from onnx2c.ir.dtypes import UINT8


@op("RESHAPE")
def reshape_to(
    x: TfliteOperand, shape: TfliteOperand | None = None, *, new_shape: Sequence[int] = (), result: TfliteTensor
) -> OnnxValue:
    if shape and shape.rank == 1:
        return reshape(x.raw, shape.items())
    declared = [-1 if extent is None else extent for extent in result.shape]
    return reshape(x.raw, [] if list(new_shape) == [0] else new_shape or declared)  # old files write a scalar as [0]


@op("EXPAND_DIMS")
def expand_dims(x: TfliteOperand, axis: TfliteOperand) -> OnnxValue:
    return node("Unsqueeze", x.raw, [axis.integer])


@op("SQUEEZE")
def squeeze(x: TfliteOperand, *, squeeze_dims: Sequence[int] = ()) -> OnnxValue:
    return node("Squeeze", x.raw, sorted(set(map(x.axis, squeeze_dims))) or None)


@op("TRANSPOSE")
def transpose(x: TfliteOperand, order: TfliteOperand) -> Held:
    return x.transposed([x.axis(axis) for axis in order.integers]).stored


@op("REVERSE_V2")
def reverse(x: TfliteOperand, axes: TfliteOperand) -> OnnxValue:
    return functools.reduce(backwards, axes.integers, x.raw)


@op("CONCATENATION")
def concatenation(
    first: TfliteOperand,
    *others: TfliteOperand,
    axis: int = 0,
    fused_activation_function: int = 0,
    result: TfliteTensor,
) -> OnnxValue:
    require(not fused_activation_function, "it has a fused activation")
    is_rescaled = result.dtype == UINT8  # no other type may differ in its scales
    return node("Concat", *(x.real if is_rescaled else x.raw for x in (first, *others)), axis=axis)


@op("PACK")
def pack(first: TfliteOperand, *others: TfliteOperand, axis: int = 0) -> OnnxValue:
    return node("Concat", *(node("Unsqueeze", x.raw, [axis]) for x in (first, *others)), axis=axis)


@op("UNPACK")
def unpack(x: TfliteOperand, *, axis: int = 0, results: Sequence[TfliteTensor]) -> list[OnnxValue]:
    return [node("Squeeze", piece, [axis]) for piece in _split(x, axis, len(results))]


@op("SPLIT")
def split(axis: TfliteOperand, x: TfliteOperand, *, results: Sequence[TfliteTensor]) -> list[OnnxValue]:
    return _split(x, axis.integer, len(results))


def _split(x: TfliteOperand, axis: int, count: int) -> list[OnnxValue]:
    return nodes("Split", [x.raw], [x.raw.dtype] * count, axis=axis, num_outputs=count)


@op("SPLIT_V")
def split_v(x: TfliteOperand, sizes: TfliteOperand, axis: TfliteOperand) -> list[OnnxValue]:
    along, given = x.axis(axis.integer), sizes.integers
    rest = x.extents[along] - sum(size for size in given if size >= 0)
    lengths = vector([rest if size < 0 else size for size in given])
    return nodes("Split", [x.raw, lengths], [x.raw.dtype] * len(given), axis=along)


@op("PAD", "PADV2")
def pad(
    x: TfliteOperand, paddings: TfliteOperand, value: TfliteOperand | None = None, *, result: TfliteTensor
) -> OnnxValue:
    amounts = paddings.items(2 * x.rank)
    return node(
        "Pad", x.raw, vector(amounts[::2] + amounts[1::2]), reshape(value.raw, []) if value else zero_of(result)
    )


@op("MIRROR_PAD")
def mirror_pad(x: TfliteOperand, paddings: TfliteOperand, *, mode: int = MirrorPadMode.REFLECT) -> OnnxValue:
    amounts = paddings.items(2 * x.rank)
    if mode == MirrorPadMode.REFLECT:
        return node("Pad", x.raw, vector(amounts[::2] + amounts[1::2]), mode="reflect")
    y = x.raw
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        if before or after:
            head, tail = backwards(part(y, axis, 0, before), axis), part(backwards(y, axis), axis, 0, after)
            y = node("Concat", head, y, tail, axis=axis)
    return y


@op("DEPTH_TO_SPACE")
def depth_to_space(x: TfliteOperand, *, block_size: int) -> OnnxValue:
    return channels_last(node("DepthToSpace", channels_first(x.raw), blocksize=block_size))


@op("SPACE_TO_DEPTH")
def space_to_depth(x: TfliteOperand, *, block_size: int) -> OnnxValue:
    return channels_last(node("SpaceToDepth", channels_first(x.raw), blocksize=block_size))


def _blocks(x: TfliteOperand, block: TfliteOperand) -> list[int]:
    blocks = block.integers
    require(0 < len(blocks) < x.rank and min(blocks) > 0, "its block does not fit its input")
    return blocks


@op("SPACE_TO_BATCH_ND")
def space_to_batch(
    x: TfliteOperand, block: TfliteOperand, paddings: TfliteOperand, *, result: TfliteTensor
) -> OnnxValue:
    blocks = _blocks(x, block)
    amounts, (batch, *extents) = paddings.items(2 * len(blocks)), x.extents
    spatial, rest = range(len(blocks)), extents[len(blocks) :]
    padded = node("Pad", x.raw, vector(amounts[::2] + amounts[1::2]), zero_of(result), [1 + k for k in spatial])
    counts = [(extents[k] + amounts[2 * k] + amounts[2 * k + 1]) // blocks[k] for k in spatial]
    tiled = reshape(padded, [batch, *(n for k in spatial for n in (counts[k], blocks[k])), -1])
    order = [*(2 + 2 * k for k in spatial), 0, *(1 + 2 * k for k in spatial), 1 + 2 * len(blocks)]
    return reshape(node("Transpose", tiled, perm=order), [-1, *counts, *rest])


@op("BATCH_TO_SPACE_ND")
def batch_to_space(x: TfliteOperand, block: TfliteOperand, crops: TfliteOperand) -> OnnxValue:
    blocks = _blocks(x, block)
    amounts, (batch, *extents) = crops.items(2 * len(blocks)), x.extents
    count, spatial = len(blocks), range(len(blocks))
    tiled = reshape(x.raw, [*blocks, batch // math.prod(blocks), *extents[:count], -1])
    order = [count, *(axis for k in spatial for axis in (count + 1 + k, k)), 2 * count + 1]
    whole = [extents[k] * blocks[k] for k in spatial]
    y = reshape(node("Transpose", tiled, perm=order), [-1, *whole, *extents[count:]])
    ends = [whole[k] - amounts[2 * k + 1] for k in spatial]
    return node("Slice", y, vector(amounts[::2]), vector(ends), [1 + k for k in spatial])


@op("BROADCAST_TO")
def broadcast_to(x: TfliteOperand, shape: TfliteOperand) -> OnnxValue:
    return node("Expand", x.raw, shape.indices)


@op("TILE")
def tile(x: TfliteOperand, multiples: TfliteOperand) -> OnnxValue:
    return node("Tile", x.raw, multiples.indices)
