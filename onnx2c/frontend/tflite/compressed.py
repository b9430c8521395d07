"""Expand the constants that TensorFlow Lite Micro's tools have compressed. `--flash` packs them again, in our own way.

Older files list such tensors in their metadata. Newer ones have an operator that decodes each, from two constants.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table

from onnx2c.errors import CompileError
from onnx2c.ir.dtypes import INT64, Array, DType, bits

METADATA_NAME = "COMPRESSION_METADATA"
DECODE_OPERATOR = "TFLM_DECODE"
_HEAD_BYTES = 16  # of the operator's second constant
_LOOKUP, _PRUNING = 0, 2
_UNKNOWN_FORM = (
    "the model's weights are compressed in a form that onnx2c does not take. Give the file from before that step."
)


class TableEncoding(NamedTuple):
    """`fields` has a number of `width` bits for each element, with the highest bit first."""

    fields: Array
    values: Array  # as bytes
    width: int
    stride: int | None = None  # from one channel's values to the next's; None if they fill their buffer
    is_pruned: bool = False  # If so, a field of 1 takes the next value, and one of 0 is the zero point.


class Listed(NamedTuple):
    subgraph: int
    tensor: int
    value_buffer: int
    width: int


def listed_tensors(metadata: bytes, count: Callable[[int], None]) -> Iterator[Listed]:
    """The metadata is a flatbuffer of its own, whose schema no package has. `count` is told each list's length."""
    root = Table(metadata, encode.Get(packer.uoffset, metadata, 0))
    if root.GetSlot(4, 1, number_types.Uint32Flags) > 1:
        raise CompileError(_UNKNOWN_FORM)
    kinds = {4: number_types.Int32Flags, 6: number_types.Uint32Flags, 8: number_types.Uint8Flags}
    for subgraph, graph in enumerate(_tables(root, 6, count)):
        for entry in _tables(graph, 4, count):
            yield Listed(subgraph, *(entry.GetSlot(slot, 0, kind) for slot, kind in kinds.items()))


def _tables(owner: Table, slot: int, count: Callable[[int], None]) -> Iterator[Table]:
    if offset := owner.Offset(slot):
        count(owner.VectorLen(offset))
        for k in range(owner.VectorLen(offset)):
            yield Table(owner.Bytes, owner.Indirect(owner.Vector(offset) + 4 * k))


def operator_encoding(fields: Array, ancillary: Array) -> TableEncoding:
    """The head has the kind and two versions, and for a lookup the width and the stride. The rest is reserved."""
    kind, version, _, _, own_version, width, stride, *reserved = ancillary[:_HEAD_BYTES].tolist()
    if (version, own_version) == (1, 1) and kind == _PRUNING:
        return TableEncoding(fields, ancillary[_HEAD_BYTES:], 1, is_pruned=True)
    if (version, own_version) != (1, 1) or kind != _LOOKUP or width > 7 or any(reserved):
        raise CompileError(_UNKNOWN_FORM)
    return TableEncoding(fields, ancillary[_HEAD_BYTES:], width, stride)


def expanded(
    encoding: TableEncoding, dtype: DType, shape: Sequence[int], zero_points: Array, axis: int
) -> Array | None:
    """None if the encoding does not fit the tensor. With several zero points, each slice along `axis` is a channel."""
    count, width = math.prod(shape), encoding.width
    if not 1 <= width <= 7 or bits(dtype) < 8 or 8 * encoding.fields.size < count * width:
        return None
    values = encoding.values[: encoding.values.size // dtype.itemsize * dtype.itemsize]
    values = values != 0 if dtype.kind == "b" else values.view(dtype)
    digits = np.unpackbits(encoding.fields, count=count * width).reshape(count, width)
    fields = (np.packbits(digits, axis=1) >> 8 - width).reshape(shape)
    along = [len(zero_points) if k == axis else 1 for k in range(len(shape))]
    if encoding.is_pruned:
        if np.count_nonzero(fields) > values.size:
            return None
        data = np.broadcast_to(zero_points.reshape(along), shape).astype(dtype)
        data[fields == 1] = values[: np.count_nonzero(fields)]
        return data
    stride = values.size // len(zero_points) if encoding.stride is None else encoding.stride
    if stride == values.size:  # all channels share one table
        stride = 0
    places = fields.astype(INT64) + stride * np.arange(len(zero_points)).reshape(along)
    is_sound = places.max(initial=-1) < values.size and (stride == 0 or fields.max(initial=0) < stride)
    return np.asarray(values[places]) if is_sound else None
