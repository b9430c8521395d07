"""A dense layer of floats whose integer weights have a scale for each block, as language models are quantised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c.ir.dims import product, upper
from onnx2c.ir.dtypes import Array
from onnx2c.ir.layers.layer import Layer, Size

GROUP = 8  # the inputs, and those of a block, are a multiple of this


@dataclass(frozen=True, eq=False)
class BlockedDense(Layer):
    """For each pixel, `bias[c] + sum(source[k] * weights[c, k] * scales[c, k // block])`."""

    weights: Array  # [out channels, channels]; those of a block span less than 2**`weight_bits`
    scales: Array  # float32 [out channels, blocks]; the last block may be short
    block: int
    weight_bits: int  # 4 or 8
    bias: Array

    @property
    def macs(self) -> int:
        return upper(product(self.result.shape[:3])) * self.weights.size

    def reference(self, inputs: Sequence[Array], size: Size) -> Array:
        scales = np.repeat(self.scales, self.block, axis=1)[:, : self.channels]
        return np.asarray(inputs[0] @ (self.weights * scales).T + self.bias)
