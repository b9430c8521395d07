"""Products of two tensors that are both known only at run time, alone or as attention.

Heads are cut from their tensors by steps, so no Split or Transpose is ever stored. To the planner, each operand and
the result is one flat row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar, cast

import numpy as np

from onnx2c.ir.dims import Dim, upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers.layer import Layer, Operand, Size
from onnx2c.ir.layers.requantization import Requantization
from onnx2c.ir.layers.softmax import Softmax
from onnx2c.ir.parameter import Parameterized
from onnx2c.ir.views import View

FEWEST_LINES = 4  # rows, and columns, of a product: kernels work on whole tiles
_Extent = TypeVar("_Extent", bound=Dim)


@dataclass(frozen=True)
class Matrices(Generic[_Extent]):
    """Where a stack of matrices lies in a flat tensor. Steps count elements, and are 0 along a broadcast axis."""

    start: _Extent
    batch_steps: tuple[_Extent, ...]
    row_step: _Extent
    column_step: _Extent

    def sized(self, size: Size) -> Matrices[int]:
        batch_steps = tuple(map(size, self.batch_steps))
        return Matrices(size(self.start), batch_steps, size(self.row_step), size(self.column_step))

    def offsets(self: Matrices[int], *shape: int) -> Array:
        steps = (*self.batch_steps, self.row_step, self.column_step)
        return np.asarray(self.start + np.tensordot(steps, np.indices(shape), 1))


@dataclass(frozen=True, eq=False)
class Product(Parameterized, Generic[_Extent]):
    """`out = left @ right` for each position in `batch`. The columns of `out` are neighbours.

    Float sums are multiplied by `scale`. For int8, the zero points are taken from the factors, the sum is proved to
    fit in 32 bits, and `requantization` has one multiplier.
    """

    batch: tuple[_Extent, ...]
    rows: _Extent
    depth: _Extent
    columns: _Extent
    left: Matrices[_Extent]
    right: Matrices[_Extent]
    out: Matrices[_Extent]
    scale: float = 1
    zero_points: tuple[int, int] = (0, 0)
    requantization: Requantization | None = None

    @property
    def macs(self) -> int:
        return math.prod(map(upper, (*self.batch, self.rows, self.depth, self.columns)))

    def sized(self, size: Size = upper) -> Product[int]:
        extents = {name: size(getattr(self, name)) for name in ("rows", "depth", "columns")}
        matrices = {name: getattr(self, name).sized(size) for name in ("left", "right", "out")}
        sized: dict[str, Any] = {"batch": tuple(map(size, self.batch)), **extents, **matrices}
        return cast("Product[int]", replace(self, **sized))

    def of(self: Product[int], left: Array, right: Array) -> Array:
        """From two flat tensors to a third."""
        left = left.ravel()[self.left.offsets(*self.batch, self.rows, self.depth)] - self.zero_points[0]
        right = right.ravel()[self.right.offsets(*self.batch, self.depth, self.columns)] - self.zero_points[1]
        sums, rule = left @ right, self.requantization
        return self.flat(np.clip(rule.apply(sums, rule.multipliers), -128, 127) if rule else sums * self.scale)

    def flat(self: Product[int], matrices: Array) -> Array:
        out = np.empty(matrices.size, matrices.dtype)
        out[self.out.offsets(*matrices.shape)] = matrices
        return out


@dataclass(frozen=True, eq=False)
class MatMul(Layer):
    """`source @ other`. It has no clamp, and its sizes are fixed."""

    other: View
    product: Product[Dim]

    @property
    def operands(self) -> tuple[Operand, ...]:
        return Operand(self.source), Operand(self.other)

    @property
    def macs(self) -> int:
        return self.product.macs

    def reference(self, inputs: Sequence[Array], size: Size) -> Array:
        return self.product.sized(size).of(*inputs).reshape(tuple(map(size, self.result.shape)))


@dataclass(frozen=True, eq=False)
class Weighting:
    """From scores to weights. The Softmax is in no graph: its tensors never exist."""

    softmax: Softmax
    table: Array | None = None  # int8 [256]: what each score from -128 up becomes first
    mask: Matrices[Dim] | None = None  # of the floats that are added first, times `mask_scale`
    mask_scale: float = 1
    scale: float | None = None  # of float scores, before the mask, where it is not their product's own


@dataclass(frozen=True, eq=False)
class Attention(Layer):
    """`softmax(source @ keys + mask) @ values`. It has no clamp. `scores.out` and `mix.left` are the same matrices.

    In float with no mask, the batch and the numbers of queries and keys may vary. The steps within a query, key, value
    or result matrix are then fixed, and the columns of the values are neighbours.
    """

    keys: View
    values: View
    mask: View | None
    scores: Product[Dim]
    weighting: Weighting
    mix: Product[Dim]
    varying: tuple[Dim, ...] = ()  # the formulas in the products, where the rest of the compiler sees them

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(Operand(view) for view in (self.source, self.keys, self.values, self.mask) if view)

    @property
    def macs(self) -> int:
        return self.scores.macs + self.mix.macs

    def reference(self, inputs: Sequence[Array], size: Size) -> Array:
        first, weighting = self.scores.sized(size), self.weighting
        shape = tuple(map(size, self.result.shape))
        if not first.macs:
            return np.zeros(shape)
        scores = first.of(inputs[0], inputs[1])
        if weighting.table is not None:
            scores = weighting.table[scores + 128]
        if weighting.scale is not None:
            scores = scores * weighting.scale
        if weighting.mask:
            mask = inputs[3].ravel()[weighting.mask.sized(size).offsets(*first.batch, first.rows, first.columns)]
            scores += weighting.mask_scale * first.flat(mask)
        weights = weighting.softmax.evaluate([scores.reshape(-1, first.columns)], upper)
        return self.mix.sized(size).of(weights.astype(inputs[2].dtype), inputs[2]).reshape(shape)
