"""The loops of a reduction. A long float sum adds blocks of terms, then blocks of those sums, and so on.

Added one by one, terms are rounded against an ever larger total, and the error grows with their number. In blocks it
grows with the logarithm, and costs almost no time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from onnx2c.ir import dims
from onnx2c.ir.dims import Dim, Index
from onnx2c.ir.dtypes import is_float
from onnx2c.ir.scalar import MOST_SUMMED_IN_ORDER, Reduce

_BLOCK = 64


@dataclass(frozen=True)
class Span:
    """A loop of `index` from `first` up to `end`."""

    index: Index
    first: Dim
    end: Dim
    most_trips: int


def levels_of(reductions: Sequence[Reduce]) -> list[list[Span]]:
    """The loops that some reductions share, from the outermost in, grouped by the running totals that they add to."""
    spans = [_whole(index) for index in reductions[0].indices]
    has_float_sum = any(each.operation == "add" and is_float(each.dtype) for each in reductions)
    if not has_float_sum or _trips(spans) <= MOST_SUMMED_IN_ORDER:
        return [spans]
    levels: list[list[Span]] = [[]]
    for span in reversed([block for whole in spans for block in _in_blocks(whole)]):
        if levels[0] and _trips([span, *levels[0]]) > _BLOCK:
            levels.insert(0, [])
        levels[0].insert(0, span)
    return levels


def _whole(index: Index) -> Span:
    return Span(index, 0, index.extent, dims.upper(index.extent))


def _trips(spans: list[Span]) -> int:
    return math.prod(span.most_trips for span in spans)


def _in_blocks(whole: Span) -> list[Span]:
    if whole.most_trips <= MOST_SUMMED_IN_ORDER:
        return [whole]
    block = Index(dims.ceil_divide(whole.end, _BLOCK))
    inner = Span(whole.index, _BLOCK * block, dims.minimum(_BLOCK * block + _BLOCK, whole.end), _BLOCK)
    return [*_in_blocks(_whole(block)), inner]
