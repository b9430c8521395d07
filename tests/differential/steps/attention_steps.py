"""Steps of a random graph that transformers have: products of two activations, attention, and normalisations."""

import numpy as np
from differential.graph_builder import RUNS
from differential.steps.layer_steps import attention
from onnx.numpy_helper import from_array


def _reshaped(g, x, *shape):
    return g.move("Reshape", x, g.ints(*shape), shapes=np.array([shape] * RUNS))


def _transposed(g, x, *order):
    return g.move("Transpose", x, shapes=x.shapes[:, order], perm=order)


def _product(g, left, right):
    batch = np.maximum(left.shapes[:, :-2], right.shapes[:, :-2])
    shapes = np.concatenate([batch, left.shapes[:, -2:-1], right.shapes[:, -1:]], axis=1)
    return g.apply("MatMul", left, g.real(right), shapes=shapes)


def _tokens(g, x, batch, count, width):
    """Elements of `x` from anywhere, since few tensors have the shape that is wanted."""
    flat = g.node("Reshape", g.real(x), g.ints(-1))
    picks = g.constant(g.random.integers(x.shapes.prod(axis=1).min(), size=(batch, count, width)))
    return g.result(g.node("Gather", flat, picks), np.array([[batch, count, width]] * RUNS), like=x)


def _heads(g, x, batch, count, heads, depth):
    return _transposed(
        g, _reshaped(g, _tokens(g, x, batch, count, heads * depth), batch, count, heads, depth), 0, 2, 1, 3
    )


def _hidden(g, scores):
    """Later keys, or keys anywhere, get a low score by a Where or by an added mask. Each query sees the first."""
    shown = g.node("ConstantOfShape", g.node("Shape", g.real(scores), start=-2), value=from_array(np.array([True])))
    if g.one_in(3) and (keys := scores.fixed(-1)):
        arrays = [(g.random.random(keys) < 0.6) | (np.arange(keys) == 0) for _ in range(RUNS)]
        shown = g.constant(arrays[0]) if g.depth or g.one_in(2) else g.input(arrays)
    else:
        shown = g.node("Trilu", shown, g.constant(g.pick(0, 0, 2), np.int64), upper=0)
    fill = g.constant(g.pick(-1e9, -1e4, -5), np.float32)
    if g.one_in(2):
        return g.apply("Add", scores, g.node("Where", shown, g.constant(0, np.float32), fill))
    return g.result(g.node("Where", shown, g.real(scores), fill), scores.shapes)


def masked_self_attention(g, x):
    """On the tensor as it is, so that its lengths may vary."""
    if x.rank < 2 or x.shapes[:, -2:].max() > 24:
        return None
    scores = _product(g, x, _transposed(g, x, *range(x.rank - 2), x.rank - 1, x.rank - 2))
    scores = g.apply("Div", scores, g.constant(x.shapes[:, -1].max(), np.float32))
    return _product(g, g.apply("Softmax", _hidden(g, scores)), x)


def multi_head_attention(g, x):
    batch, heads, queries, keys = g.pick(1, 1, 2), g.pick(2, 1, 3), g.pick(5, 4, 9, 1, 1, 2), g.pick(7, 4, 18, 3)
    depth, width, shared = g.pick(4, 5, 16), g.pick(4, 6, 9), g.pick(heads, heads, 1)
    query, key = _heads(g, x, batch, queries, heads, depth), _heads(g, x, batch, keys, shared, depth)
    scores = _product(g, query, _transposed(g, key, 0, 1, 3, 2))
    if not g.one_in(4):
        scores = g.apply(g.pick("Div", "Mul"), scores, g.constant(g.pick(0.5, 1.7), np.float32))
    if g.one_in(3):
        scores = g.apply("Add", scores, g.constant(g.normal(*g.pick((queries, keys), (keys,), (heads, 1, keys)))))
    scores = _hidden(g, scores) if g.one_in(2) else scores
    weights = scores if g.one_in(6) else g.apply("Softmax", scores)
    y = _product(g, weights, _heads(g, x, batch, keys, shared, width))
    return y if g.one_in(4) else _reshaped(g, _transposed(g, y, 0, 2, 1, 3), batch, queries, heads * width)


def gram_matrix(g, x):
    if x.rank < 2:
        return None
    other = _transposed(g, x, *range(x.rank - 2), x.rank - 1, x.rank - 2)
    left, right = g.pick((x, other), (other, x))
    return _product(g, left, right) if left.shapes[:, -1].max() <= 24 else None


def normalization(g, x):
    axes = range(x.rank - g.pick(1, 1, 2), x.rank)
    if axes.start < 0 or not all(shape := [x.fixed(axis) for axis in axes]):
        return None
    parameters = [g.constant(g.normal(*shape)) for _ in range(g.pick(2, 1))]
    return g.apply("LayerNormalization", x, *parameters, axis=axes.start, epsilon=g.pick(0.1, 0.01))


ATTENTION_STEPS = [
    multi_head_attention,
    multi_head_attention,
    attention,
    masked_self_attention,
    gram_matrix,
    normalization,
]
