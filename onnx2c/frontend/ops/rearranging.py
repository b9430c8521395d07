"""Operators that repeat, move or mask elements by their positions."""

from __future__ import annotations

from onnx2c.frontend.trace import sizes
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.tensor import Tensor, build, replaced
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, checked_index, lift, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT64
from onnx2c.ir.scalar import Expr


@op("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    wanted = shape.items()
    rank = max(x.rank, len(wanted))
    x = x.reshape([*[1] * (rank - x.rank), *x.shape])
    extents: list[Dim] = [1] * (rank - len(wanted))
    for axis, extent in enumerate(wanted, len(extents)):
        own = x.shape[axis]
        if dims.lower(own) > 1:
            sizes.require(extent.eq(1) | extent.eq(own), f"axis {axis} has the size {own}, and cannot take another")
        extents.append(own if dims.lower(own) > 1 else sizes.size(extent, axis))
    result = sizes.broadcast_shapes(x.shape, extents)
    return x if result == x.shape else build(result, lambda *at: x.broadcast_at(at))


@op("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = repeats.dims()
    sizes.require(len(counts) == x.rank, f"it has {len(counts)} repeats for a tensor of rank {x.rank}")
    if all(count == 1 for count in counts):
        return x
    shape = [sizes.size(extent * count, axis) for axis, (extent, count) in enumerate(zip(x.shape, counts, strict=True))]
    return build(shape, lambda *at: x[[k if n == 1 else k % m for k, m, n in zip(at, x.shape, counts, strict=True)]])


@op("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int = 1) -> Tensor:
    sizes.require(x.rank >= 2, "its input is not a matrix")
    shift = lift(0) if k is None else k.item()

    def element(*at: Dim) -> Expr:
        diagonal = at[-1] - at[-2]
        return select(shift <= diagonal if upper else shift >= diagonal, x[at], algebra.zero(x.dtype))

    return build(x.shape, element)


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    n, channels, height, width = x.shape
    depth, block = _divided(channels, blocksize**2), [blocksize, blocksize]
    if mode == "DCR":
        moved = x.reshape([n, *block, depth, height, width]).transpose([0, 3, 4, 1, 5, 2])
    else:
        moved = x.reshape([n, depth, *block, height, width]).transpose([0, 1, 4, 2, 5, 3])
    return moved.reshape([n, depth, height * blocksize, width * blocksize])


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    _check_blocks(x, blocksize, mode)
    n, channels, height, width = *x.shape[:2], _divided(x.shape[2], blocksize), _divided(x.shape[3], blocksize)
    blocks = x.reshape([n, channels, height, blocksize, width, blocksize])
    moved = blocks.transpose([0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    return moved.reshape([n, channels * blocksize**2, height, width])


def _check_blocks(x: Tensor, blocksize: int, mode: str) -> None:
    sizes.require(x.rank == 4, f"its input has rank {x.rank}, not 4")
    sizes.require(blocksize > 0, f"its blocksize is {blocksize}")
    sizes.require(mode in ("DCR", "CRD"), "its mode is neither DCR nor CRD")


def _divided(extent: Dim, divisor: int) -> Dim:
    sizes.require(apply("eq", extent % divisor, 0), f"the size {extent} is not a multiple of {divisor}")
    return extent // divisor


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    sizes.require_rank(x, 2)
    sizes.require({batch_axis, time_axis} == {0, 1}, "its batch_axis and time_axis are not 0 and 1")
    sizes.same_shape(lengths.shape, [x.shape[batch_axis]], "the number of its lengths and the size of the batch")

    def element(*at: Dim) -> Expr:
        length, time = checked_index(lengths[at[batch_axis]], x.shape[time_axis] + 1, negative=False), at[time_axis]
        return select(apply("lt", time, length), x[replaced(at, time_axis, length - 1 - time)], x[at])

    return build(x.shape, element)


@op("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int = -1) -> Tensor:
    axis = sizes.normal_axis(axis, indices.rank + 1)
    sizes.same(values.size, 2, "the number of its values and 2")
    count, counts_back = sizes.size(depth.item(), axis), current().opset >= 11

    def element(*at: Dim) -> Expr:
        index = cast(indices[at[:axis] + at[axis + 1 :]], INT64)
        return select(index.eq(at[axis]) | (index.eq(at[axis] - count) & counts_back), values.flat(1), values.flat(0))

    return build([*indices.shape[:axis], count, *indices.shape[axis:]], element)
