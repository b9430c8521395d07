"""Transformers that attend to earlier tokens only."""

from __future__ import annotations

import numpy as np

from benchmarks.networks.builder import Builder, Features

_WIDTH, _HEADS = 64, 4
_DEPTH = _WIDTH // _HEADS


def decoder(net: Builder) -> None:
    """One token through two layers, whose heads share keys and values in pairs. Its caches grow by Concat."""
    x = net.input(1, 1, _WIDTH)
    for layer in range(2):
        y, caches = _normalized(net, x), []
        for name in f"keys{layer}", f"values{layer}":
            past = net.growing_input(name, 1, _HEADS // 2, 1, "past", _DEPTH)
            fresh = net.node("Reshape", net.dense(y, _WIDTH // 2), np.int64([1, -1, 1, 1, _DEPTH]))
            caches.append(net.node("Concat", past, fresh, axis=3))
        queries = net.node("Reshape", net.dense(y, _WIDTH), np.int64([1, -1, 2, 1, _DEPTH]))
        scores = net.node("MatMul", queries, net.node("Transpose", caches[0], perm=[0, 1, 2, 4, 3]))
        mixed = net.node("MatMul", net.node("Softmax", net.node("Mul", scores, np.float32(_DEPTH**-0.5))), caches[1])
        x = _rest_of_layer(net, x, Features(net.node("Reshape", mixed, np.int64([1, 1, _WIDTH])), _WIDTH, 3))
        net.output(caches[0], f"next_keys{layer}")
        net.output(caches[1], f"next_values{layer}")
    net.output(net.dense(_normalized(net, x), 256))


def causal_transformer(net: Builder) -> None:
    """One layer on 80 tokens at once, with the later keys hidden by a Where."""
    tokens = 80

    def by_head(x: Features, order: list[int]) -> Features:
        split = net.moved("Reshape", net.dense(x, _WIDTH), np.int64([1, tokens, _HEADS, -1]), rank=4)
        return net.moved("Transpose", split, perm=order)

    x = net.dense(net.input(1, tokens, 16), _WIDTH)
    y = _normalized(net, x)
    queries, keys, values = by_head(y, [0, 2, 1, 3]), by_head(y, [0, 2, 3, 1]), by_head(y, [0, 2, 1, 3])
    scores = net.apply("Mul", net.apply("MatMul", queries, keys), np.float32(_DEPTH**-0.5))
    masked = net.activation(net.node("Where", np.tri(tokens, dtype=bool), scores, np.float32(-25)), tokens, 4)
    y = net.moved("Transpose", net.apply("MatMul", net.apply("Softmax", masked), values), perm=[0, 2, 1, 3])
    x = _rest_of_layer(net, x, net.moved("Reshape", y, np.int64([1, tokens, _WIDTH]), channels=_WIDTH, rank=3))
    net.output(net.dense(x, 8))


def _normalized(net: Builder, x: Features) -> Features:
    return net.apply("LayerNormalization", x, 1 + net.normal(_WIDTH, deviation=0.1), net.normal(_WIDTH, deviation=0.1))


def _rest_of_layer(net: Builder, x: Features, attended: Features) -> Features:
    x = net.apply("Add", x, net.dense(attended, _WIDTH))
    return net.apply("Add", x, net.dense(net.dense(_normalized(net, x), 2 * _WIDTH, relu=True), _WIDTH))
