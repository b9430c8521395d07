"""Operators that prepare numeric features."""

from __future__ import annotations

import math
from collections.abc import Sequence

from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.common.precision import real
from onnx2c.frontend.ops.ml.scores import ML, as_rows
from onnx2c.frontend.ops.pooling import lp_norm
from onnx2c.frontend.ops.slicing import concat
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, require_rank, same
from onnx2c.frontend.trace.tensor import Tensor, build, elementwise, reduce_axes, trained
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import cast, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, DType, is_float
from onnx2c.ir.scalar import Expr


def _per_feature(values: Sequence[float], x: Tensor, dtype: DType) -> Tensor:
    if len(values) == 1:
        return trained(values[0], dtype)
    same(len(values), as_rows(x).shape[1], "the numbers of its parameters and its features")
    return trained(values, dtype)


@op("Scaler", domain=ML)
def scaler(x: Tensor, *, offset: Sequence[float], scale: Sequence[float]) -> Tensor:
    same(len(offset), len(scale), "the numbers of its offsets and its scales")
    wide = real(x)
    return ((wide - _per_feature(offset, x, wide.dtype)) * _per_feature(scale, x, wide.dtype)).cast(FLOAT)


@op("Normalizer", domain=ML)
def normalizer(x: Tensor, *, norm: str = "MAX") -> Tensor:
    rows = as_rows(x).cast(FLOAT)
    is_max = one_of(norm, ("MAX", "L1", "L2"), "norm") == "MAX"
    norms = reduce_axes("max", rows, [1]) if is_max else lp_norm(rows, [1], int(norm[1]))
    return elementwise(lambda e, size: select(size.eq(0), e, e / size), rows, norms).reshape(x.shape)


@op("Binarizer", domain=ML)
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return real(x).map(lambda e: cast(e > threshold, x.dtype))


@op("Imputer", domain=ML)
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    missing = replaced_value_float if is_float(x.dtype) else replaced_value_int64
    fills = _per_feature(imputed_value_floats if is_float(x.dtype) else imputed_value_int64s, x, x.dtype)
    return elementwise(lambda e, fill: select(~e.eq(e) if math.isnan(missing) else e.eq(missing), fill, e), x, fills)


@op("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    require_rank(x, 1)
    rows = x.reshape([1, *x.shape]) if x.rank == 1 else x

    def element(*at: Dim) -> Expr:
        return rows[(*at[:-1], algebra.checked_index(indices.flat(at[-1]), x.shape[-1], negative=False))]

    return build([*rows.shape[:-1], indices.size], element)


@op("FeatureVectorizer", domain=ML)
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    def fitted(x: Tensor, width: int) -> Tensor:
        rows = x.reshape([1, x.size] if x.rank < 2 else [x.shape[0], dims.product(x.shape[1:])]).cast(FLOAT)
        return build([rows.shape[0], width], lambda row, k: select(algebra.within(k, rows.shape[1]), rows[row, k], 0))

    require(len(inputs) == len(inputdimensions), "it needs one of inputdimensions for each input")
    return concat(*map(fitted, inputs, inputdimensions), axis=1)
