"""TfIdfVectorizer. Tokens become numbers, and an n-gram the number that has those as its digits."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.common.lookup import look_up, positions_among
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same
from onnx2c.frontend.trace.tensor import Tensor, build, constant, full, update
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import FLOAT, INT32, INT64, STRING, Array
from onnx2c.ir.scalar import Expr


@op("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    """The number of distinct tokens, to the power of the longest n-gram, must be below 2⁶³."""
    one_of(mode, ("TF", "IDF", "TFIDF"), "mode")
    is_valid = x.rank in (1, 2) and min(ngram_indexes, default=-1) >= 0 and max_skip_count >= 0
    require(is_valid, "its rank, indexes or skips are not valid")
    require(1 <= min_gram_length <= max_gram_length, "its min_gram_length and max_gram_length are not a range")
    pool = np.array(pool_strings, STRING) if x.dtype == STRING else np.array(pool_int64s, INT64)
    vocabulary, digits = np.unique(pool, return_inverse=True)
    tokens = positions_among(x.reshape([1, *x.shape][-2:]).cast(pool.dtype), vocabulary)
    counts, columns = full([tokens.shape[0], max(ngram_indexes) + 1], 0, FLOAT), np.array(ngram_indexes, INT32)
    for length, run in enumerate(np.split(digits, ngram_counts[1:]), 1):
        require(len(run) % length == 0 and len(run) <= length * len(columns), "its pool does not fit its n-grams")
        grams = run.reshape(-1, length)
        own, columns = columns[: len(grams)], columns[len(grams) :]
        if len(grams) and min_gram_length <= length <= max_gram_length:
            counts = _counted(counts, tokens, grams, own, len(vocabulary) + 1, max_skip_count * (length > 1))
    y = counts.map(lambda e: algebra.minimum(e, 1)) if mode == "IDF" else counts
    if weights and mode != "TF":
        same(len(weights), len(ngram_indexes), "the numbers of its weights and its n-grams")
        by_column = np.ones(max(ngram_indexes) + 1, FLOAT)
        by_column[list(ngram_indexes)] = weights
        y *= constant(by_column)
    return y.reshape(y.shape[2 - x.rank :])


def _counted(counts: Tensor, tokens: Tensor, grams: Array, columns: Array, base: int, most_skipped: int) -> Tensor:
    length, (rows, width) = grams.shape[1], tokens.shape
    require(base**length < 2**63, f"its vocabulary is too large for n-grams of {length}")
    places = np.array([base**place for place in range(length)], INT64)

    def key(row: Dim, skip: Dim, start: Dim) -> Expr:
        def digit(k: Dim) -> Expr:
            return cast(tokens[row, start + k * (skip + 1)], INT64) * constant(places)[k]

        return select(apply("lt", start + (length - 1) * (skip + 1), width), algebra.sum_over([length], digit), -1)

    keys = build([rows, min(most_skipped, dims.upper(width)) + 1, width], key)
    found = look_up(keys, grams @ places, columns, np.array(-1))

    def count(total: Tensor, *at: Dim) -> tuple[Expr, list[Dim], Expr]:
        place = [at[0], algebra.trusted_index(algebra.maximum(found[at], 0), 0, int(columns.max()))]
        return found[at] >= 0, place, total[place] + 1

    return update(counts, found.shape, count)
