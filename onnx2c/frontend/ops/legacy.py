"""The experimental operators of ONNX's first opsets. ONNX has dropped them, but old files still have them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.frontend.ops.activations import soft_plus
from onnx2c.frontend.ops.arithmetic import real_map
from onnx2c.frontend.ops.convolution import add_bias
from onnx2c.frontend.ops.slicing import part, slice_of
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require
from onnx2c.frontend.trace.tensor import Tensor, constant
from onnx2c.ir.algebra import apply


@op("Affine")
def affine(x: Tensor, *, alpha: float = 1.0, beta: float = 0.0) -> Tensor:
    return real_map(x, lambda e: e * alpha + beta)


@op("Scale")
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return real_map(x, lambda e: e * scale)


@op("ScaledTanh")
def scaled_tanh(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return real_map(x, lambda e: apply("tanh", e * beta) * alpha)


@op("ParametricSoftplus")
def parametric_softplus(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return real_map(x, lambda e: soft_plus(e * beta) * alpha)


@op("ImageScaler")
def image_scaler(x: Tensor, *, bias: Sequence[float] = (), scale: float = 1.0) -> Tensor:
    require(x.rank == 4, f"its input has rank {x.rank}, not 4")
    return add_bias(scaled(x, scale=scale), constant(bias, x.dtype) if bias else None)


@op("Crop")
def crop(x: Tensor, *, border: Sequence[int], scale: Sequence[int] = ()) -> Tensor:
    require(x.rank == len(border) == 4 and len(scale) in (0, 2), "it needs images, four borders and two sizes or none")
    left, top, right, bottom = border
    for axis, before, after in (2, top, bottom), (3, left, right):
        count = scale[axis - 2] if scale else x.shape[axis] - before - after
        fits = apply("le", 0, count) & apply("le", before + count, x.shape[axis]) & (min(border) >= 0)
        require(fits, "what it crops lies outside its input")
        x = part(x, axis, before, count)
    return x


@op("DynamicSlice")
def dynamic_slice(x: Tensor, starts: Tensor, ends: Tensor, axes: Tensor | None = None) -> Tensor:
    return slice_of(x, starts, ends, axes)
