"""Products of two tensors that are both known only at run time, alone or as attention.

Heads are cut from their tensors by steps, so no Split or Transpose is ever stored. To the planner, each operand and
the result is one flat row.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers.layer import Layer, Operand, Size
from onnx2c.ir.layers.requantization import Requantization
from onnx2c.ir.layers.softmax import Softmax
from onnx2c.ir.views import View

FEWEST_LINES = 4  # rows, and columns, of a product: kernels work on whole tiles


class Matrices(NamedTuple):
    """Where a stack of matrices lies in a flat tensor. Steps count elements, and are 0 along a broadcast axis."""

    start: int
    batch_steps: tuple[int, ...]
    row_step: int
    column_step: int

    def offsets(self, *shape: int) -> Array:
        steps = (*self.batch_steps, self.row_step, self.column_step)
        return np.asarray(self.start + np.tensordot(steps, np.indices(shape), 1))


@dataclass(frozen=True, eq=False)
class Product:
    """`out = left @ right` for each position in `batch`. The columns of `out` are neighbours.

    Float sums are multiplied by `scale`. For int8, the zero points are taken from the factors, the sum is proved to
    fit in 32 bits, and `requantization` has one multiplier.
    """

    batch: tuple[int, ...]
    rows: int
    depth: int
    columns: int
    left: Matrices
    right: Matrices
    out: Matrices
    scale: float = 1
    zero_points: tuple[int, int] = (0, 0)
    requantization: Requantization | None = None

    @property
    def macs(self) -> int:
        return math.prod(self.batch) * self.rows * self.depth * self.columns

    def of(self, left: Array, right: Array) -> Array:
        """From two flat tensors to a third."""
        left = left.ravel()[self.left.offsets(*self.batch, self.rows, self.depth)] - self.zero_points[0]
        right = right.ravel()[self.right.offsets(*self.batch, self.depth, self.columns)] - self.zero_points[1]
        sums, rule = left @ right, self.requantization
        return self.flat(np.clip(rule.apply(sums, rule.multipliers), -128, 127) if rule else sums * self.scale)

    def flat(self, matrices: Array) -> Array:
        out = np.empty(matrices.size, matrices.dtype)
        out[self.out.offsets(*matrices.shape)] = matrices
        return out


@dataclass(frozen=True, eq=False)
class MatMul(Layer):
    """`source @ other`. It has no clamp."""

    other: View
    product: Product

    @property
    def operands(self) -> tuple[Operand, ...]:
        return Operand(self.source), Operand(self.other)

    @property
    def macs(self) -> int:
        return self.product.macs

    def reference(self, inputs: Sequence[Array], size: Size) -> Array:
        return self.product.of(*inputs).reshape(1, 1, 1, -1)


@dataclass(frozen=True, eq=False)
class Weighting:
    """From scores to weights. The Softmax is in no graph: its tensors never exist."""

    softmax: Softmax
    table: Array | None = None  # int8 [256]: what each score from -128 up becomes first
    mask: Matrices | None = None  # of the floats that are added first, times `mask_scale`
    mask_scale: float = 1


@dataclass(frozen=True, eq=False)
class Attention(Layer):
    """`softmax(source @ keys + mask) @ values`. It has no clamp. `scores.out` and `mix.left` are the same matrices."""

    keys: View
    values: View
    mask: View | None
    scores: Product
    weighting: Weighting
    mix: Product

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(Operand(view) for view in (self.source, self.keys, self.values, self.mask) if view)

    @property
    def macs(self) -> int:
        return self.scores.macs + self.mix.macs

    def reference(self, inputs: Sequence[Array], size: Size) -> Array:
        first, weighting = self.scores, self.weighting
        scores = first.of(inputs[0], inputs[1])
        if weighting.table is not None:
            scores = weighting.table[scores + 128]
        if weighting.mask:
            mask = inputs[3].ravel()[weighting.mask.offsets(*first.batch, first.rows, first.columns)]
            scores += weighting.mask_scale * first.flat(mask)
        weights = weighting.softmax.evaluate([scores.reshape(-1, first.columns)], upper)
        return self.mix.of(weights.astype(inputs[2].dtype), inputs[2]).reshape(1, 1, 1, -1)
