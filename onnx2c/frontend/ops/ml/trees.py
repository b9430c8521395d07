"""The three tree ensembles, read into a `Forest`."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from onnx2c.frontend.choices import one_of
from onnx2c.frontend.ops.ml.forest import AGGREGATES, MODES, Branch, Forest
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
from onnx2c.frontend.precision import real
from onnx2c.frontend.registry import op
from onnx2c.frontend.sizes import require, same
from onnx2c.frontend.tensor import Tensor, constant
from onnx2c.ir.dtypes import FLOAT, Array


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
    roots: dict[int, int] = {}
    for name in names:
        roots.setdefault(name[0], place[name])
    branches = [
        Branch(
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


@op("TreeEnsembleRegressor", domain=ML)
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
    scores = forest.scores(real(as_rows(x)), n_targets, one_of(aggregate_function, AGGREGATES, "aggregate_function"))
    return regression(_with_base(scores, _numbers(base_values, base_values_as_tensor)), post_transform)


@op("TreeEnsembleClassifier", domain=ML)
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
    """Two classes with one score take NONE or LOGISTIC. With a score each, the label is that of the higher."""
    labels, classes = labels_of(classlabels_int64s, classlabels_strings), len(classlabels_int64s or classlabels_strings)
    weights, base = _numbers(class_weights, class_weights_as_tensor), _numbers(base_values, base_values_as_tensor)
    rows = real(as_rows(x))
    forest = _forest(class_treeids, class_nodeids, class_ids, weights, **nodes)
    if classes != 2 or any(class_ids):
        scores = _with_base(forest.scores(rows, classes, "SUM"), base)
        return best_label(scores, labels), transformed(scores, post_transform)
    # Two classes with one score: a probability if no weight is negative, and otherwise a margin.
    score, is_probability = _with_base(forest.scores(rows, 1, "SUM"), base), min(weights) >= 0
    one_of(post_transform, ("NONE", "LOGISTIC"), "post_transform")
    both = with_opposite(score, int(is_probability and post_transform == "NONE"))
    return label_above(score, 0.5 * is_probability, labels), transformed(both, post_transform)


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
    require(min(aggregate_function, post_transform) >= 0, "its aggregate_function or post_transform is negative")
    members = iter(_numbers((), membership_values))  # each set ends with a NaN
    branches = [
        Branch(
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
