"""The three tree ensembles, read into a `Forest`."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.common.precision import real
from onnx2c.frontend.ops.ml.forest import AGGREGATES, MODES, Forest, TreeBranch
from onnx2c.frontend.ops.ml.scores import (
    ML,
    TRANSFORMS,
    as_rows,
    best_label,
    label_above,
    labels_of,
    regression,
    transformed,
    with_opposite,
)
from onnx2c.frontend.ops.slicing import part
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same
from onnx2c.frontend.trace.tensor import Tensor, build, constant, elementwise
from onnx2c.ir.algebra import apply, select
from onnx2c.ir.dtypes import FLOAT, UINT8, Array


def _numbers(floats: Sequence[float], tensor: Array | None) -> list[float]:
    return list(floats) if tensor is None else tensor.ravel().tolist()


def _forest(
    trees: Sequence[int],
    nodes: Sequence[int],
    targets: Sequence[int],
    weights: Sequence[float],
    *,
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Sequence[str],
    nodes_nodeids: Sequence[int],
    nodes_treeids: Sequence[int],
    nodes_truenodeids: Sequence[int],
    nodes_hitrates: Sequence[float] = (),  # only a hint
    nodes_hitrates_as_tensor: Array | None = None,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Array | None = None,
) -> Forest:
    """From the older form, in which a node is known by its tree and its number there. A tree's first is its root."""
    columns = nodes_treeids, nodes_featureids, nodes_modes, nodes_truenodeids, nodes_falsenodeids
    require(all(len(column) == len(nodes_nodeids) for column in columns), "its lists of nodes differ in length")
    require(len(nodes_missing_value_tracks_true) in (0, len(nodes_nodeids)), "its lists of nodes differ in length")
    require(len(trees) == len(nodes) == len(targets) == len(weights) > 0, "its lists of weights differ in length")
    votes = defaultdict(list)
    for tree, node, target, weight in zip(trees, nodes, targets, weights, strict=True):
        votes[tree, node].append((target, weight))
    names, thresholds = (
        list(zip(nodes_treeids, nodes_nodeids, strict=True)),
        _numbers(nodes_values, nodes_values_as_tensor),
    )
    require(len(set(names)) == len(names) == len(thresholds), "its nodes do not each have one number and one value")
    require(votes.keys() <= set(names), "it has a weight for a node that does not exist")
    inner, outer = (
        [k for k, mode in enumerate(nodes_modes) if (mode == "LEAF") == is_leaf] for is_leaf in (False, True)
    )
    place = {names[k]: n for n, k in enumerate(inner)} | {names[k]: ~n for n, k in enumerate(outer)}
    children = {(nodes_treeids[k], side[k]) for k in inner for side in (nodes_truenodeids, nodes_falsenodeids)}
    require(children <= place.keys(), "one of its trees leads to a node that does not exist")
    roots: dict[int, int] = {}
    for name in names:
        roots.setdefault(name[0], place[name])
    branches = [
        TreeBranch(
            nodes_featureids[k],
            MODES.index(one_of(nodes_modes[k], MODES[:-1], "mode")),
            thresholds[k],
            place[nodes_treeids[k], nodes_truenodeids[k]],
            place[nodes_treeids[k], nodes_falsenodeids[k]],
            bool(nodes_missing_value_tracks_true and nodes_missing_value_tracks_true[k]),
        )
        for k in inner
    ]
    return Forest(list(roots.values()), branches, [tuple(votes[names[k]]) for k in outer])


def _with_base(scores: Tensor, base: Sequence[float]) -> Tensor:
    if base:
        same(len(base), scores.shape[1], "the numbers of its base_values and its scores")
    return (scores + constant(base, scores.dtype) if base else scores).cast(FLOAT)


@op("TreeEnsembleRegressor", domain=ML, attributes_of=_forest)
def tree_ensemble_regressor(
    x: Tensor,
    *,
    n_targets: int,
    target_ids: Sequence[int],
    target_nodeids: Sequence[int],
    target_treeids: Sequence[int],
    aggregate_function: str = "SUM",
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    post_transform: str = "NONE",
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Array | None = None,
    **nodes: Any,
) -> Tensor:
    """With one target, `post_transform` must be NONE or PROBIT."""
    weights = _numbers(target_weights, target_weights_as_tensor)
    forest = _forest(target_treeids, target_nodeids, target_ids, weights, **nodes)
    if n_targets == 1:  # as in ONNX Runtime, whose way skl2onnx relies on when it repeats a leaf's number
        forest = dataclasses.replace(forest, leaves=[leaf[:1] for leaf in forest.leaves])
    scores = forest.scores(real(as_rows(x)), n_targets, one_of(aggregate_function, AGGREGATES, "aggregate_function"))
    return regression(_with_base(scores, _numbers(base_values, base_values_as_tensor)), post_transform)


@op("TreeEnsembleClassifier", domain=ML, attributes_of=_forest)
def tree_ensemble_classifier(
    x: Tensor,
    *,
    class_ids: Sequence[int],
    class_nodeids: Sequence[int],
    class_treeids: Sequence[int],
    base_values: Sequence[float] = (),
    base_values_as_tensor: Array | None = None,
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Array | None = None,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    post_transform: str = "NONE",
    **nodes: Any,
) -> tuple[Tensor, Tensor]:
    """Two classes with one score and its opposite take NONE or LOGISTIC. With a score each, the higher wins."""
    labels, classes = labels_of(classlabels_int64s, classlabels_strings), len(classlabels_int64s or classlabels_strings)
    weights, base = _numbers(class_weights, class_weights_as_tensor), _numbers(base_values, base_values_as_tensor)
    rows = real(as_rows(x))
    forest = _forest(class_treeids, class_nodeids, class_ids, weights, **nodes)
    if classes == 2 and set(class_ids) in ({0}, {1}):
        return _by_one_score(forest, rows, labels, class_ids[0], base, post_transform, is_probability=min(weights) >= 0)
    if classes == 2:
        current().warn(
            "it has a score for each of two classes, so its label is that of the higher, as the specification says. "
            "ONNX Runtime looks only at the second. Use the scores if the two must agree."
        )
    scores = _with_base(forest.scores(rows, classes, "SUM"), [*base, 0] if (classes, len(base)) == (2, 1) else base)
    candidates = scores
    if not base and min(weights) < 0 and not forest.always_votes_for(classes):  # a class with no vote cannot win
        counting = dataclasses.replace(forest, leaves=[tuple((k, 1.0) for k, _ in leaf) for leaf in forest.leaves])
        votes = counting.scores(rows, classes, "SUM")
        candidates = elementwise(lambda score, count: select(count > 0, score, -math.inf), scores, votes)
    return best_label(candidates, labels), transformed(scores, post_transform)


def _by_one_score(
    forest: Forest, rows: Tensor, labels: Tensor, voted: int, base: list[float], transform: str, *, is_probability: bool
) -> tuple[Tensor, Tensor]:
    """Two classes, of which only one gets votes. The specification is silent, so this is what ONNX Runtime does."""
    require(len(base) <= 2, "it has more base_values than classes")
    if voted and len(base) == 2:
        current().warn(
            "it has two base_values and votes only for the second class. They are added, as the specification says, "
            "but ONNX Runtime then drops the votes. Export it with one score for the first class."
        )
    score = _with_base(part(forest.scores(rows, voted + 1, "SUM"), 1, voted, 1), base[voted : voted + 1])
    if voted or len(base) == 2:
        both = build([score.shape[0], 2], lambda row, k: select(apply("eq", k, voted), score[row, 0], 0))
    else:
        one_of(transform, ("NONE", "LOGISTIC"), "post_transform")
        both = with_opposite(score, int(is_probability and transform == "NONE"))
    return label_above(score, 0.5 * is_probability, labels), transformed(both, transform)


@op("TreeEnsemble", domain=ML, since=5)
def tree_ensemble(
    x: Tensor,
    *,
    leaf_targetids: Sequence[int],
    leaf_weights: Array,
    n_targets: int,
    nodes_falseleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Array,
    nodes_splits: Array,
    nodes_trueleafs: Sequence[int],
    nodes_truenodeids: Sequence[int],
    tree_roots: Sequence[int],
    aggregate_function: int = 1,
    membership_values: Array | None = None,
    nodes_hitrates: Array | None = None,  # only a hint
    nodes_missing_value_tracks_true: Sequence[int] = (),
    post_transform: int = 0,
) -> Tensor:
    """With one target, `post_transform` must be NONE or PROBIT."""
    require(0 <= aggregate_function < len(AGGREGATES), "its aggregate_function is not one of ONNX's")
    require(0 <= post_transform < len(TRANSFORMS), "its post_transform is not one of ONNX's")
    columns = nodes_falseleafs, nodes_falsenodeids, nodes_featureids, nodes_trueleafs, nodes_truenodeids
    shapes = {nodes_splits.shape, *((len(c),) for c in (*columns, nodes_missing_value_tracks_true or nodes_trueleafs))}
    require(shapes == {nodes_modes.shape}, "its lists of nodes differ in length")
    require(nodes_modes.dtype == UINT8 and all(nodes_modes < len(MODES)), "one of its modes is not one of ONNX's")
    require(len(leaf_targetids) == leaf_weights.size, "its lists of leaves differ in length")
    members = iter(_numbers((), membership_values))  # each set ends with a NaN
    branches = [
        TreeBranch(
            nodes_featureids[k],
            mode,
            float(nodes_splits[k]),
            ~nodes_truenodeids[k] if nodes_trueleafs[k] else nodes_truenodeids[k],
            ~nodes_falsenodeids[k] if nodes_falseleafs[k] else nodes_falsenodeids[k],
            bool(nodes_missing_value_tracks_true and nodes_missing_value_tracks_true[k]),
            tuple(itertools.takewhile(lambda e: not math.isnan(e), members)) if MODES[mode] == "BRANCH_MEMBER" else (),
        )
        for k, mode in enumerate(nodes_modes.tolist())
    ]
    leaves = [(vote,) for vote in zip(leaf_targetids, _numbers((), leaf_weights), strict=True)]
    scores = Forest(tree_roots, branches, leaves).scores(real(as_rows(x)), n_targets, AGGREGATES[aggregate_function])
    return regression(scores, TRANSFORMS[post_transform]).cast(x.dtype)
