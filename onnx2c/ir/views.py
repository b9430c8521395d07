"""Buffers, and the shapes that they are seen in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from onnx2c.ir.dims import Dim, Index, Shape, product, terms, total, upper
from onnx2c.ir.dtypes import STRING, Array, DType, bits, limits, type_name


@dataclass(eq=False, repr=False)
class Buffer:
    """The flat memory of one value. Exactly one primitive writes it, unless it is an input or a constant."""

    dtype: DType
    size: Dim
    name: str = ""  # the ONNX value that it holds, if any
    data: Array | None = None  # flat; constants only
    is_replaceable: bool = False  # a constant that a weights file holds, or one computed from such
    bounds: tuple[int, int] | None = None  # of integers, where the primitive that writes them proves narrower ones

    @property
    def pieces(self) -> tuple[Buffer, ...]:
        """The buffers whose memory it lies in."""
        return (self,)

    @property
    def fixed_data(self) -> Array | None:
        """The contents, if they are the same in every run, whatever a weights file holds."""
        return None if self.is_replaceable else self.data

    @property
    def integer_range(self) -> tuple[int, int]:
        """The least and the greatest that an element may be."""
        data = self.fixed_data
        if data is None or not data.size:
            return self.bounds or limits(self.dtype)
        return int(data.min()), int(data.max())

    def byte_size(self, string_bytes: int) -> int:
        """The buffer's size when every dimension is at its upper bound."""
        element_bits = 8 * string_bytes if self.dtype == STRING else bits(self.dtype)
        return -(-max(upper(self.size), 0) * element_bits // 8)

    def __repr__(self) -> str:
        return f"Buffer({self.name!r}, {type_name(self.dtype)}[{self.size}])"


@dataclass(frozen=True)
class View:
    """A buffer seen as a dense, row-major tensor. Reshape and its kin only make another view."""

    buffer: Buffer
    shape: Shape

    @property
    def dtype(self) -> DType:
        return self.buffer.dtype

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def most_elements(self) -> int:
        """The extents of a run-time Reshape cannot all be at their bounds at once, so the buffer may be less."""
        return min(upper(self.size), upper(self.buffer.size))

    def describe(self) -> str:
        return f"{type_name(self.dtype)}[{', '.join(map(str, self.shape))}]"


def new_view(dtype: DType, shape: Sequence[Dim], name: str = "") -> View:
    return View(Buffer(dtype, product(shape), name), tuple(shape))


def constant_view(array: Array, name: str = "", *, is_replaceable: bool = False) -> View:
    return View(Buffer(array.dtype, array.size, name, array.reshape(-1), is_replaceable), array.shape)


def strides(shape: Sequence[Dim]) -> list[Dim]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


def flatten(position: Sequence[Dim], shape: Sequence[Dim]) -> Dim:
    """The offset of a position."""
    return total(at * stride for at, stride in zip(position, strides(shape), strict=True))


def unflatten(offset: Dim, shape: Sequence[Dim]) -> list[Dim]:
    """The position of an offset that lies within the shape."""
    position: list[Dim] = [0] * len(shape)
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    # Most offsets are just a whole index for each axis, which takes no division to see.
    by_stride = {stride: monomial for monomial, stride in terms(offset).items()}
    if len(by_stride) == len(terms(offset)) == len(axes):
        steps = strides(shape)
        found = [by_stride.get(step, ()) if isinstance(step := steps[axis], int) else () for axis in axes]
        if all(
            len(m) == 1 and isinstance(m[0], Index) and m[0].extent == shape[a]
            for m, a in zip(found, axes, strict=True)
        ):
            indices = iter(found)
            return [0 if extent == 1 else next(indices)[0] for extent in shape]
    for axis in reversed(axes[1:]):
        outer = offset // shape[axis] if shape[axis] != 0 else 0
        position[axis], offset = offset - outer * shape[axis], outer
    if axes:
        position[axes[0]] = offset
    return position
