"""Operators that only give their input another shape."""

from __future__ import annotations

from onnx2c.frontend import sizes
from onnx2c.frontend.registry import op
from onnx2c.frontend.tensor import Tensor
from onnx2c.ir import dims


@op("Reshape")
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    wanted = [x.shape[axis] if extent == 0 and not allowzero else extent for axis, extent in enumerate(shape.dims())]
    known = dims.product(extent for extent in wanted if extent != -1)
    result = x.reshape([x.size // known if extent == -1 else extent for extent in wanted])
    sizes.same(x.size, result.size, "the numbers of elements before and after")
    return result


@op("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    sizes.require(perm is None or len(perm) == x.rank, f"its perm {perm} does not fit a tensor of rank {x.rank}")
    return x.transpose(range(x.rank)[::-1] if perm is None else sizes.normal_axes(perm, x.rank))
