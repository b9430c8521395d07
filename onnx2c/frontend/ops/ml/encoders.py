"""Encoders of categories."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.frontend.ops.common.lookup import look_up
from onnx2c.frontend.ops.ml.scores import ML
from onnx2c.frontend.trace.registry import op, refuse
from onnx2c.frontend.trace.sizes import require, same
from onnx2c.frontend.trace.tensor import Tensor, build
from onnx2c.ir import algebra
from onnx2c.ir.dtypes import FLOAT, INT32, INT64, STRING, Array

refuse("CastMap", "DictVectorizer", domain=ML, reason="its input is a map")


@op("ZipMap", domain=ML)
def zip_map(x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()) -> Tensor:
    """Dropped: the output is the tensor of probabilities, in the order of the labels."""
    return x


@op("CategoryMapper", domain=ML)
def category_mapper(
    x: Tensor,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    same(len(cats_int64s), len(cats_strings), "the numbers of its integers and its strings")
    numbers, names = np.array(cats_int64s[::-1], INT64), np.array(cats_strings[::-1], STRING)  # the last one counts
    if x.dtype == STRING:
        return look_up(x, names, numbers, np.array(default_int64))
    return look_up(x, numbers, names, np.array(default_string, STRING))


@op("LabelEncoder", domain=ML)
def label_encoder_of_classes(
    x: Tensor, *, classes_strings: Sequence[str], default_int64: int = -1, default_string: str = "_Unused"
) -> Tensor:
    numbers = range(len(classes_strings))
    return category_mapper(
        x, cats_int64s=numbers, cats_strings=classes_strings, default_int64=default_int64, default_string=default_string
    )


@op("LabelEncoder", domain=ML, since=2)
def label_encoder(
    x: Tensor,
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Array | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Array | None = None,
) -> Tensor:
    keys = _only_one(keys_floats, keys_int64s, keys_strings, keys_tensor)
    values = _only_one(values_floats, values_int64s, values_strings, values_tensor)
    same(len(keys), len(values), "the numbers of its keys and its values")
    plain = {"O": default_string, "f": default_float}.get(values.dtype.kind, default_int64)
    return look_up(
        x, keys, values, np.array(plain, values.dtype) if default_tensor is None else default_tensor.ravel()[:1]
    )


def _only_one(floats: Sequence[float], integers: Sequence[int], strings: Sequence[str], tensor: Array | None) -> Array:
    lists = np.array(floats, FLOAT), np.array(integers, INT64), np.array(strings, STRING)
    given = [array.ravel() for array in (*lists, tensor) if array is not None and array.size]
    require(len(given) == 1, "it must have one list of keys and one of values")
    return given[0]


@op("OneHotEncoder", domain=ML)
def one_hot_encoder(
    x: Tensor, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Tensor:
    categories = _only_one((), cats_int64s, cats_strings, None)
    numbers = np.arange(len(categories), dtype=INT32)
    found = look_up(x if x.dtype == STRING else x.cast(INT64), categories[::-1], numbers[::-1], np.array(-1))
    if not zeros:
        require(algebra.reduce_over("min", [x.size], found.flat) >= 0, "one of its inputs is in no category")
    return build([*x.shape, len(categories)], lambda *at: algebra.cast(found[at[:-1]].eq(at[-1]), FLOAT))
