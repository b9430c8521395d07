"""For the checker: the bytes that each half of a job touches, worked out from the node's own definition."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.dtypes import Array
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.layers import Attention, MatMul
from onnx2c.ir.nodes import Map
from onnx2c.ir.scalar import loads
from onnx2c.ir.views import Buffer
from onnx2c.kernels.maps.nest import Nest
from onnx2c.planner.plan import Share


class Footprint(NamedTuple):
    """Places in the checker's memory."""

    reads: Sequence[slice | Array]
    writes: Sequence[slice | Array]


def have_race(first: Footprint, second: Footprint) -> bool:
    """Whether either writes a byte that the other reads or writes."""
    pairs = (first, second), (second, first)
    return any(np.isin(_bytes(one.writes), _bytes([*other.reads, *other.writes])).any() for one, other in pairs)


def cover(halves: Iterable[Footprint], span: slice) -> bool:
    """Whether they write every byte of it between them."""
    return bool(np.isin(_bytes([span]), _bytes([place for half in halves for place in half.writes])).all())


def _bytes(places: Sequence[slice | Array]) -> Array:
    arrays = (np.arange(place.start, place.stop) if isinstance(place, slice) else place for place in places)
    return np.concatenate([np.empty(0, np.int64), *arrays])


def _of_elements(start: int, elements: Array, buffer: Buffer) -> Array:
    size = buffer.dtype.itemsize
    return np.asarray(start + elements.reshape(-1, 1) * size + np.arange(size)).reshape(-1)


def written_by(share: Share, start: int) -> Array:
    """The bytes that a share writes, of a result that lies at `start`."""
    layer = share.layer
    if isinstance(layer, MatMul | Attention):
        product = (layer.product if isinstance(layer, MatMul) else layer.mix).sized()
        elements = product.out.offsets(*product.batch, product.rows, product.columns)
    else:
        elements = np.arange(dims.upper(layer.result.size))
    return _of_elements(start, share.offset + elements, layer.result.buffer)


def of_split_map(node: Map, cut: Dim, spans: Mapping[Buffer, slice], sizes: Mapping[Symbol, int]) -> list[Footprint]:
    """`spans` has each of its buffers that is not a constant."""
    nest, result = Nest.of(node).merged(), node.result.buffer
    evaluator = Evaluator(symbols=dict(sizes))

    def touched(half: Nest, buffer: Buffer, offset: Dim) -> slice | Array:
        """All of the buffer, where the offset depends on more than the position."""
        if dims.is_opaque(offset) or not dims.variables(offset) <= {*half.indices, *sizes}:
            return spans[buffer]
        return _of_elements(spans[buffer].start, evaluator.tabulate(half.indices, algebra.lift(offset)), buffer)

    def may_meet_result(buffer: Buffer) -> bool:
        return buffer in spans and spans[buffer].start < spans[result].stop and spans[result].start < spans[buffer].stop

    return [
        Footprint(
            [touched(half, site.buffer, site.offset) for site in loads(half.value) if may_meet_result(site.buffer)],
            [touched(half, result, half.offset)],
        )
        for half in (nest.between(0, cut), nest.between(cut, nest.indices[0].extent))
    ]
