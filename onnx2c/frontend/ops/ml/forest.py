"""Decision trees as compact tables, and the walk through them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnx2c.frontend.trace.sizes import require
from onnx2c.frontend.trace.tensor import Tensor, build, constant, full, pick, update
from onnx2c.ir import algebra
from onnx2c.ir.algebra import apply, cast, select, trusted_index
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import BOOL, INT32, DType
from onnx2c.ir.operations import OPERATIONS
from onnx2c.ir.scalar import Expr

MODES = tuple(f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"))
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")

Leaf = tuple[tuple[int, float], ...]  # its votes: a target and a weight


@dataclass(frozen=True)
class TreeBranch:
    feature: int
    mode: int  # in MODES
    threshold: float
    if_true: int  # a branch's number, or the complement of a leaf's
    if_false: int
    nan_is_true: bool
    members: tuple[float, ...] = ()


@dataclass(frozen=True)
class Forest:
    roots: Sequence[int]
    branches: Sequence[TreeBranch]
    leaves: Sequence[Leaf]

    def scores(self, x: Tensor, targets: int, aggregate: str) -> Tensor:
        """[rows, targets]. A target that no leaf votes for has 0."""
        distinct = {leaf: number for number, leaf in enumerate(dict.fromkeys(self.leaves))}
        votes = [vote for leaf in distinct for vote in leaf]
        require(all(0 <= target < targets for target, _ in votes), "a leaf votes for a target that does not exist")
        ends = self._walk(x, [distinct[leaf] for leaf in self.leaves])
        operation = {"MIN": "min", "MAX": "max"}.get(aggregate, "add")
        nothing = algebra.identity(operation, x.dtype)
        weight, target = _vote_tables(list(distinct), targets, operation, x.dtype)

        def count(total: Tensor, row: Dim, tree: Dim, slot: Dim) -> tuple[bool, list[Dim], Expr]:
            leaf = trusted_index(cast(ends[row, tree], INT32) - len(self.branches), 0, len(distinct) - 1)
            at = [row, trusted_index(target[leaf, slot], 0, targets - 1) if target else slot]
            return True, at, apply(operation, total[at], weight[leaf, slot])

        totals = update(full([x.shape[0], targets], nothing), [*ends.shape, weight.shape[1]], count)
        if operation != "add":
            return totals.map(lambda e: select(e.eq(nothing), 0, e))
        return totals / len(self.roots) if aggregate == "AVERAGE" else totals

    def always_votes_for(self, targets: int) -> bool:
        """Whether each target has a tree all of whose leaves vote for it."""
        self._depth()  # which refuses a damaged tree
        certain: set[int] = set()
        for root in self.roots:
            level, common = {root}, set(range(targets))
            while level:
                common = common.intersection(*(dict(self.leaves[~node]) for node in level if node < 0))
                inner = [self.branches[node] for node in level if node >= 0]
                level = {child for branch in inner for child in (branch.if_true, branch.if_false)}
            certain |= common
        return len(certain) == targets

    def _walk(self, x: Tensor, leaf_numbers: Sequence[int]) -> Tensor:
        """Where each row ends in each tree. Leaves are numbered after the branches."""
        count, depth = len(self.branches), self._depth()

        def places(nodes: Sequence[int]) -> Tensor:
            numbers = [node if node >= 0 else count + leaf_numbers[~node] for node in nodes]
            return constant(numbers, np.min_scalar_type(count + max(leaf_numbers)))

        roots = places(self.roots)
        start = build([x.shape[0], len(self.roots)], lambda _, tree: roots[tree])
        if not count:
            return start
        used = [branch.feature for branch in self.branches]
        require(apply("lt", max(used), x.shape[1]) & (min(used) >= 0), "a branch reads a feature that its input lacks")
        features = _small_table(used)
        children = places([child for branch in self.branches for child in (branch.if_false, branch.if_true)])

        def descend(place: Tensor, row: Dim, tree: Dim, _: Dim) -> tuple[Expr, list[Dim], Expr]:
            node = trusted_index(place[row, tree], 0, count - 1)
            holds = self._test(node, x[row, trusted_index(features[node], 0, max(used))])
            is_branch = cast(place[row, tree], INT32) < count
            return is_branch, [row, tree], children[2 * node + trusted_index(cast(holds, INT32), 0, 1)]

        return update(start, [*start.shape, depth], descend)

    def _test(self, node: Dim, value: Expr) -> Expr:
        """A table is made only for what differs between branches."""
        threshold = constant([branch.threshold for branch in self.branches], value.dtype)[node]
        tests = [value <= threshold, value < threshold, value >= threshold, value > threshold]
        tests += [value.eq(threshold), ~value.eq(threshold), self._is_member(node, value)]
        modes, numbers = np.unique([branch.mode for branch in self.branches], return_inverse=True)
        holds = pick(_small_table(numbers.tolist())[node], [tests[mode] for mode in modes])
        if any(branch.nan_is_true for branch in self.branches):
            holds |= select(value.eq(value), False, constant([b.nan_is_true for b in self.branches], BOOL)[node])
        return holds

    def _is_member(self, node: Dim, value: Expr) -> Expr:
        sizes = [len(branch.members) for branch in self.branches]
        members = constant([member for branch in self.branches for member in branch.members], value.dtype)
        starts = _small_table(np.cumsum([0, *sizes]).tolist())
        first = trusted_index(starts[node], 0, sum(sizes))
        count = trusted_index(starts[node + 1] - starts[node], 0, max(sizes))
        return algebra.sum_over([count], lambda k: cast(members[first + k].eq(value), INT32)) > 0

    def _depth(self) -> int:
        children = [child for branch in self.branches for child in (branch.if_true, branch.if_false)]
        is_whole = all(-len(self.leaves) <= node < len(self.branches) for node in (*self.roots, *children))
        require(is_whole and len(self.roots) > 0, "it has no trees, or one that leads to a node that does not exist")
        level, depth = {root for root in self.roots if root >= 0}, 0
        while level:
            require(depth < len(self.branches), "one of its trees has a cycle")
            level, depth = {c for node in level for c in children[2 * node : 2 * node + 2] if c >= 0}, depth + 1
        return depth


def _small_table(numbers: Sequence[int]) -> Tensor:
    return constant(numbers, np.min_scalar_type(max(numbers)))


def _vote_tables(leaves: Sequence[Leaf], targets: int, operation: str, dtype: DType) -> tuple[Tensor, Tensor | None]:
    """The weights of each leaf, and the target of each weight unless a leaf simply has one for every target."""
    nothing = float(algebra.identity(operation, dtype).value)
    merged: list[dict[int, float]] = [{} for _ in leaves]
    for votes, leaf in zip(merged, leaves, strict=True):
        for target, weight in (vote for vote in leaf if vote[1] != nothing):
            votes[target] = float(OPERATIONS[operation](votes.get(target, nothing), weight))
    width = max(1, *map(len, merged))
    if 4 * targets <= 5 * width:
        return constant([[votes.get(target, nothing) for target in range(targets)] for votes in merged], dtype), None
    slots = [[*votes.items(), *[(0, nothing)] * (width - len(votes))] for votes in merged]
    chosen = _small_table([target for leaf in slots for target, _ in leaf]).reshape([len(leaves), width])
    return constant([[weight for _, weight in leaf] for leaf in slots], dtype), chosen
