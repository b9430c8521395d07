"""The loops of a Map. Whatever their shape, elements are stored in order, and each sum adds its terms in order."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnx2c.codegen.body import Body
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Binary, Dim, Index, Symbol
from onnx2c.ir.dtypes import INT8, UINT8, is_integer
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Apply, Const, Expr, Guard, Load, Reduce, Select, Size, operands_of, walk

_SPARE_PARTS = 48  # how much cutting loops may add to an expression, which bounds the growth of the code
_LOOP_PARTS = 4  # what one more loop counts as
_GROUP = 4
_MOST_PARTS_TOGETHER = 16  # of an expression that is worth that many copies
_MOST_LEVEL_PARTS = 32
_FEWEST_LEVELS = 16


@dataclass(frozen=True)
class Nest:
    """`out[offset] = value`, for each value of `indices`."""

    indices: tuple[Index, ...]
    offset: Dim
    value: Expr

    @property
    def parts(self) -> int:
        return len(list(walk(self.value))) + _LOOP_PARTS

    def at(self, position: Dim, indices: Sequence[Index] = ()) -> Nest:
        """With `position`, a formula of `indices`, in place of the outermost loop."""
        rewriter = Rewriter({self.indices[0]: position})
        return Nest((*indices, *self.indices[1:]), rewriter.dim(self.offset), rewriter.expr(self.value))

    def between(self, start: Dim, end: Dim) -> Nest:
        """A part of the outermost loop."""
        index = Index(end - start)
        return self.at(start) if index.extent == 1 else self.at(start + index, [index])

    def inner(self) -> Nest:
        return Nest(self.indices[1:], self.offset, self.value)

    def merged(self) -> Nest:
        """Neighbouring axes that the store and every load walk in step become one loop."""
        indices, offset, value = list(self.indices), self.offset, self.value
        for outer, inner in reversed(list(itertools.pairwise(range(len(indices))))):
            pair = indices[outer], indices[inner]
            formulas = [p.offset if isinstance(p, Load) else p.dim for p in walk(value) if isinstance(p, Load | Size)]
            extents = [index.extent for part in walk(value) for index in getattr(part, "indices", ())]
            if all(_walks_in_step(formula, *pair) for formula in [offset, *formulas, *extents]):
                merged = Index(pair[0].extent * pair[1].extent)
                rewriter = Rewriter({pair[0]: 0, pair[1]: merged})
                offset, value = rewriter.dim(offset), rewriter.expr(value)
                indices[outer : inner + 1] = [merged]
        return Nest(tuple(indices), offset, value)


def write_nest(body: Body, nest: Nest, spare_parts: int = _SPARE_PARTS) -> None:
    nest = nest.merged()
    if not nest.indices:
        body.prepare(nest.value)
        body.store(nest.offset, nest.value)
        return
    for cut in _cuts(nest):
        halves = nest.between(0, cut), nest.between(cut, nest.indices[0].extent)
        left = spare_parts + nest.parts - sum(half.parts for half in halves)
        if left >= 0 and _tests(nest.value) > max(_tests(half.value) for half in halves):
            for half in halves:
                write_nest(body, half, left * half.parts // sum(each.parts for each in halves))
            return
    if _shares_loads(nest) or _is_short_step_on_levels(nest):
        _write_in_groups(body, nest)
        return
    with body.loops(nest.indices[:1]):
        write_nest(body, nest.inner(), spare_parts)


def _walks_in_step(formula: Dim, outer: Index, inner: Index) -> bool:
    atoms = [atom for monomial in dims.terms(formula) for atom in monomial if isinstance(atom, Binary)]
    slopes = [dims.coefficient_of(formula, index) for index in (outer, inner)]
    is_linear = all({outer, inner}.isdisjoint(dims.variables(part)) for part in (*atoms, *slopes))
    return is_linear and slopes[0] == slopes[1] * inner.extent


def _comparisons(value: Expr) -> Iterator[Dim]:
    """Each comparison of formulas, as a formula that is negative where it holds."""
    return (gap for gap in map(algebra.gap_of, walk(value)) if gap is not None)


def _tests(value: Expr) -> int:
    return len(list(_comparisons(value)))


def _cuts(nest: Nest) -> Iterator[Dim]:
    """Where in the outermost loop a comparison changes sides, as it does at each seam of a Concat or a Pad."""
    index = nest.indices[0]
    for gap in _comparisons(nest.value):
        slope = dims.coefficient_of(gap, index)
        cut = index - gap if slope == 1 else index + gap + 1
        is_fixed = not dims.is_opaque(cut) and all(isinstance(v, Symbol) for v in dims.variables(cut))
        if slope in (1, -1) and is_fixed and dims.at_most(0, cut) and dims.at_most(cut, index.extent):
            yield cut


def _shares_loads(nest: Nest) -> bool:
    """Whether neighbouring elements are sums with a factor in common, as along a row of a matrix product."""
    parts = list(walk(nest.value))
    sums = [part for part in parts if isinstance(part, Reduce)]
    if len(nest.indices) != 1 or len(sums) != 1 or len(parts) > _MOST_PARTS_TOGETHER:
        return False
    (index,), (total,) = nest.indices, sums
    if dims.upper(index.extent) < _GROUP or index not in total.variables:
        return False
    # The sums start before anything else, so nothing may decide whether they run, or for how long.
    if any(isinstance(part, Select | Guard) and total in walk(part) for part in parts):
        return False
    if any(index in dims.variables(inner.extent) or dims.is_opaque(inner.extent) for inner in total.indices):
        return False
    loads = [part for part in walk(total.body) if isinstance(part, Load)]
    return any(index not in load.variables and total.indices[-1] in load.variables for load in loads)


def _is_short_step_on_levels(nest: Nest) -> bool:
    """Whether each element is a look-up or a fixed-point product, which takes little longer than the loop's branch."""
    parts = list(walk(nest.value))
    if len(nest.indices) != 1 or dims.upper(nest.indices[0].extent) < _FEWEST_LEVELS or len(parts) > _MOST_LEVEL_PARTS:
        return False
    if nest.value.dtype not in (INT8, UINT8) or not all(
        isinstance(part, Apply | Const | Load) and is_integer(part.dtype) for part in parts
    ):
        return False
    return any(operands_of(part, "saturate8") or (isinstance(part, Load) and part.children) for part in parts)


def _write_in_groups(body: Body, nest: Nest) -> None:
    extent = nest.indices[0].extent
    group = Index(extent // _GROUP)
    elements = [nest.at(_GROUP * group + number) for number in range(_GROUP)]
    with body.loops([group]):
        body.reduce_together([part for element in elements for part in walk(element.value) if isinstance(part, Reduce)])
        if _is_short_step_on_levels(nest):  # a compiler moves no load past a store of bytes
            body.compute_now([element.value for element in elements])
        for element in elements:
            write_nest(body, element)
    if (rest := Index(extent % _GROUP)).extent != 0:
        with body.loops([rest]):
            write_nest(body, nest.at(_GROUP * group.extent + rest))
