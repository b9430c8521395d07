"""The domain ai.onnx.ml."""

import itertools

import numpy as np
import pytest
from frontend.evaluation import normal
from frontend.single_nodes import Fed, check, evaluate, one_node, traced

from onnx2c.errors import CompileError
from onnx2c.ir.evaluate import RunError

ML = {"domain": "ai.onnx.ml"}
ROWS = Fed(normal(12, 4), (0,))
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def trees(prefix, targets, modes=TESTS[:1], is_positive=False):
    """Three trees of four branches and five leaves. `targets(tree)` are those that its leaves vote for."""
    random = np.random.default_rng(0)
    nodes = [(tree, node) for tree in range(3) for node in range(9)]
    votes = [(tree, node, target) for tree, node in nodes if node >= 4 for target in targets(tree)]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [modes[(4 * tree + node) % len(modes)] if node < 4 else "LEAF" for tree, node in nodes],
        "nodes_featureids": random.integers(4, size=27).tolist(),
        "nodes_values": random.integers(-1, 2, 27).astype(float).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 4 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 4 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": random.integers(2, size=27).tolist(),
        **{f"{prefix}_{name}": [vote[k] for vote in votes] for k, name in enumerate(["treeids", "nodeids", "ids"])},
        f"{prefix}_weights": random.uniform(0 if is_positive else -0.3, 0.3, len(votes)).tolist(),
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(("count", "targets"), [(1, lambda _: [0]), (3, lambda _: range(3)), (3, lambda tree: [tree])])
def test_tree_regressor(aggregate, count, targets):
    x = np.where(normal(40, 4, seed=1) > 1, np.nan, normal(40, 4).round())
    settings = {"n_targets": count, "aggregate_function": aggregate, "base_values": floats(count), **ML}
    check("TreeEnsembleRegressor", Fed(x, (0,)), **trees("target", targets, TESTS), **settings)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [lambda _: range(3), lambda tree: [tree]])
def test_tree_classifier(transform, targets):
    settings = {"classlabels_strings": ["b", "a", "c"], "post_transform": transform, "base_values": floats(3), **ML}
    check("TreeEnsembleClassifier", ROWS, outputs=2, **trees("class", targets), **settings)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("base", [None, [0.1]])
@pytest.mark.parametrize("is_positive", [False, True])
def test_binary_tree_classifier(transform, base, is_positive):
    settings = {"classlabels_int64s": [5, 7], "post_transform": transform, "base_values": base, **ML}
    check(
        "TreeEnsembleClassifier", ROWS, outputs=2, **trees("class", lambda _: [0], is_positive=is_positive), **settings
    )


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"nodes_truenodeids": [0] * 27}, "cycle"),
        ({"nodes_featureids": [4] * 27}, "feature"),
        ({"target_ids": [1] * 15}, "target"),
    ],
)
def test_a_damaged_tree_is_refused(change, problem):
    with pytest.raises(CompileError, match=problem):
        evaluate("TreeEnsembleRegressor", ROWS, n_targets=1, **trees("target", lambda _: [0]) | change, **ML)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_linear_models(transform):
    settings = {"coefficients": floats(3, 4), "intercepts": floats(3), "post_transform": transform, **ML}
    check("LinearClassifier", ROWS, outputs=2, classlabels_ints=[7, 3, 5], **settings)
    check("LinearRegressor", ROWS, targets=3, **settings)


def test_linear_models_with_one_score():
    settings = {"coefficients": floats(4), "intercepts": [0.2], **ML}
    check("LinearClassifier", ROWS, outputs=2, classlabels_strings=["no", "yes"], **settings)
    check("LinearRegressor", Fed(normal(12, 4) / 50), post_transform="PROBIT", atol=1e-4, **settings)
    with pytest.raises(CompileError, match="ambiguous"):
        evaluate("LinearRegressor", ROWS, post_transform="LOGISTIC", **settings)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_svm_regressor(kernel):
    settings = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0], "support_vectors": floats(5, 4), **ML}
    for one_class in (0, 1):
        check("SVMRegressor", ROWS, coefficients=floats(5), rho=[0.1], n_supports=5, one_class=one_class, **settings)


@pytest.mark.parametrize(("classes", "has_probabilities"), list(itertools.product([2, 3, 4], [False, True])))
def test_svm_classifier(classes, has_probabilities):
    pairs, counts = classes * (classes - 1) // 2, [2, 3, 1, 2][:classes]
    settings = {"prob_a": floats(pairs, seed=1), "prob_b": floats(pairs, seed=2)} if has_probabilities else {}
    settings |= {"kernel_type": "RBF", "kernel_params": [0.1, 0.0, 3.0], "support_vectors": floats(sum(counts), 4)}
    settings |= {"vectors_per_class": counts, "coefficients": floats(classes - 1, sum(counts)), "rho": floats(pairs)}
    check("SVMClassifier", ROWS, outputs=2, classlabels_ints=[9, 4, 6, 1][:classes], **settings, **ML)


def test_preprocessing():
    check("Scaler", ROWS, offset=floats(4), scale=floats(4, seed=1), **ML)
    check("Binarizer", ROWS, threshold=0.3, **ML)
    for norm in ("MAX", "L1", "L2"):
        check("Normalizer", Fed(normal(6, 3) * np.float32([[0], [1], [1], [1], [1], [1]])), norm=norm, **ML)
    gaps = Fed(np.where(ROWS.array > 1, np.nan, ROWS.array))
    check("Imputer", gaps, imputed_value_floats=floats(4), replaced_value_float=np.nan, **ML)
    check("Imputer", Fed(np.array([[1, 2], [2, 3]])), imputed_value_int64s=[9], replaced_value_int64=2, **ML)
    check("ArrayFeatureExtractor", ROWS, Fed(np.array([3, 0, 3])), **ML)
    check("FeatureVectorizer", ROWS, Fed(normal(12, 2), (0,)), inputdimensions=[3, 3], **ML)


@pytest.mark.parametrize("count", [1, 2, 7, 8, 9])
def test_label_encoder_finds_every_key(count):
    keys = [(7 * k) % 11 for k in range(count)]
    check(
        "LabelEncoder", Fed(np.arange(-1, 12)), keys_int64s=keys, values_floats=floats(count), default_float=5.0, **ML
    )


def test_encoders():
    words, numbers = Fed(np.array([["b", "", "é"], ["ab", "z", "a"]], object)), Fed(np.array([3, 1, 0]))
    categories = {"cats_strings": ["é", "a", "ab", "b"], "cats_int64s": [1, 2, 3, 4], "default_string": "?", **ML}
    check("CategoryMapper", words, **categories)
    check("CategoryMapper", numbers, **categories)
    check("LabelEncoder", words, classes_strings=["b", "a"], ml_opset=1, **ML)
    check(
        "LabelEncoder",
        Fed(np.float32([2, np.nan, 1, 0])),
        keys_floats=[np.nan, 2.0],
        values_int64s=[5, 6],
        ml_opset=4,
        **ML,
    )
    check("OneHotEncoder", words, cats_strings=["b", "a"], **ML)
    check("OneHotEncoder", numbers, cats_int64s=[0, 3, 1], zeros=0, **ML)
    with pytest.raises(RunError, match="BAD_VALUE"):
        evaluate("OneHotEncoder", numbers, cats_int64s=[0, 3], zeros=0, **ML)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(("voted", "base"), [(1, None), (1, [0.1]), (0, [0.1, -0.2])])
@pytest.mark.parametrize("is_positive", [False, True])
def test_binary_tree_classifier_with_a_column_of_zeros(transform, voted, base, is_positive):
    settings = {"classlabels_int64s": [5, 7], "post_transform": transform, "base_values": base, **ML}
    forest = trees("class", lambda _: [voted], is_positive=is_positive)
    check("TreeEnsembleClassifier", ROWS, outputs=2, **forest, **settings)


def test_a_lone_target_takes_the_first_weight_of_a_leaf():
    check("TreeEnsembleRegressor", ROWS, n_targets=1, **trees("target", lambda _: [0, 0, 0]), **ML)


def test_a_class_with_no_vote_does_not_beat_negative_scores():
    forest = trees("class", lambda tree: [tree % 2])
    check("TreeEnsembleClassifier", ROWS, outputs=2, classlabels_int64s=[4, 5, 6], **forest, **ML)


def test_a_label_that_onnx_runtime_gives_otherwise_has_a_warning():
    forest = trees("class", lambda _: [0, 1]) | {"classlabels_int64s": [4, 5]}
    (warning,) = traced(one_node("TreeEnsembleClassifier", [ROWS], outputs=2, **forest, **ML)).warnings
    assert "ONNX Runtime" in warning
