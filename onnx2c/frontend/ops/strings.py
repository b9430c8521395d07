"""Operators on strings, which are NUL-terminated arrays of `--max-string` bytes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.common.lookup import look_up
from onnx2c.frontend.ops.selection import compact
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same, size
from onnx2c.frontend.trace.tensor import Tensor, build, elementwise, full, update
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, lift, reduce_over, select, typed
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import BOOL, INT32, INT64, STRING, UINT8
from onnx2c.ir.scalar import Expr, Status


def _length(text: Expr) -> Expr:
    return typed("length", (text,), INT32)


def _byte(text: Expr, at: Dim) -> Expr:
    return typed("byte", (text, lift(at, INT32)), UINT8)


def _over_bytes(operation: str, text: Expr, term: Callable[[Dim], Expr]) -> Expr:
    return reduce_over(operation, [algebra.trusted_index(_length(text), 0, current().options.max_string - 1)], term)


@op("StringConcat")
def string_concat(a: Tensor, b: Tensor) -> Tensor:
    """A result longer than `--max-string` allows ends the run with `ONNX2C_OVER_BOUND`."""

    def joined(first: Expr, second: Expr) -> Expr:
        fits = _length(first) + _length(second) < current().options.max_string
        return algebra.guard(fits, apply("join", first, second), Status.OVER_BOUND)

    return elementwise(joined, a, b)


@op("StringNormalizer")
def string_normalizer(
    x: Tensor,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Tensor:
    """Case is known for ASCII only. Where it matters, other text ends the run with `ONNX2C_BAD_VALUE`."""
    require(x.rank in (1, 2), f"its input has rank {x.rank}, but must be one row of strings")
    same(dims.product(x.shape[:-1]), 1, "the number of its rows and 1")
    require(not locale.startswith(("tr", "az")), "its locale has its own case rules")
    action = one_of(case_change_action, ("NONE", "LOWER", "UPPER"), "case_change_action")
    if stopwords:
        require(bool(is_case_sensitive) or "".join(stopwords).isascii(), "it ignores the case of non-ASCII stopwords")
        words = np.array([word if is_case_sensitive else word.lower() for word in stopwords], STRING)
        compared = x if is_case_sensitive else x.map(lambda text: _recased("lower", text))
        is_kept = look_up(compared, words, np.zeros(len(words), BOOL), np.array(True))
        kept, source = compact(x.size, is_kept.flat, x.rank - 1)
        shape = [*x.shape[:-1], dims.maximum(kept, 1)]
        x = build(shape, lambda *at: select(apply("lt", 0, kept), x.flat(source(at[-1])), ""))
    return x if action == "NONE" else x.map(lambda text: _recased(action.lower(), text))


def _recased(operation: str, text: Expr) -> Expr:
    is_ascii = _over_bytes("max", text, lambda at: _byte(text, at)) < 128
    return algebra.guard(is_ascii, apply(operation, text), Status.BAD_VALUE)


@op("StringSplit")
def string_split(x: Tensor, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Tensor, Tensor]:
    """White space is that of ASCII."""
    separator, room = delimiter.encode(), current().options.max_string
    most = room if maxsplit < 0 else min(room, maxsplit + 1)

    def is_cut(text: Expr, at: Dim) -> Expr:
        if separator:
            return functools.reduce(operator.and_, (_byte(text, at + k).eq(b) for k, b in enumerate(separator)))
        byte = _byte(text, at)
        return byte.eq(ord(" ")) | ((byte >= ord("\t")) & (byte <= ord("\r")))

    def first(text: Expr, start: Expr, holds: Callable[[Dim], Expr]) -> Expr:
        found = _over_bytes("min", text, lambda at: select(holds(at) & (start <= at), lift(at, INT32), room))
        return algebra.minimum(found, _length(text))

    def start_of(ends: Tensor, row: Dim, piece: Dim) -> Expr:
        after = select(apply("eq", piece, 0), 0, ends[row, dims.maximum(piece - 1, 0)] + len(separator))
        return after if separator else first(x.flat(row), after, lambda at: ~is_cut(x.flat(row), at))

    def find_end(ends: Tensor, row: Dim, piece: Dim) -> tuple[bool, list[Dim], Expr]:
        text = x.flat(row)
        trimmed = _over_bytes("max", text, lambda at: select(is_cut(text, at), 0, lift(at + 1, INT32)))
        last = _length(text) if separator else algebra.maximum(trimmed, 0)
        cut = first(text, start_of(ends, row, piece), lambda at: is_cut(text, at))
        return True, [row, piece], select(apply("eq", piece, maxsplit), last, cut)

    ends = update(full([x.size, most], 0, INT32), [x.size, most], find_end)

    def exists(row: Dim, piece: Dim) -> Expr:
        start, length = start_of(ends, row, piece), _length(x.flat(row))
        return cast((start <= length) & (length > 0) if separator else start < length, INT64)

    counts = build([x.size], lambda row: algebra.sum_over([most], lambda piece: exists(row, piece)))
    widest = size(algebra.maximum(reduce_over("max", [x.size], counts.flat), 0), x.rank, most=most)

    def piece_of(row: Dim, piece: Dim) -> Expr:
        return typed("substring", (x.flat(row), start_of(ends, row, piece), ends[row, piece]), STRING)

    return build([x.size, widest], piece_of).reshape([*x.shape, widest]), counts.reshape(x.shape)
