"""Small networks of the families that are used on signals, sequences and rows of features."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.networks.builder import Builder, Features
from onnx2c.ir.dtypes import Array


def tcn(net: Builder) -> None:
    """Dilated causal residual blocks, read at the last step."""
    x = net.conv(net.image(128, 6), 24)
    for dilation in 1, 2, 4, 8:
        causal: dict[str, Any] = {"dilations": [dilation], "pads": [2 * dilation, 0]}
        x = net.apply("Add", x, net.conv(net.conv(x, 24, 3, **causal), 24, 3, **causal), relu=True)
    net.output(net.dense(net.moved("Gather", x, np.int64(-1), axis=2, rank=2), 6))


def broadcast_residuals(net: Builder) -> None:
    """A block of BC-ResNet: a norm for each band of rows, and a mean over the rows that is added to all of them."""
    x = net.conv(net.image(20, 50, 1), 12, 3)
    bands = net.moved("Reshape", net.depthwise(x, [3, 1], relu=False), np.int64([1, 60, 4, 50]))
    statistics = [1 + net.normal(60, deviation=0.1) for _ in range(4)]
    y = net.moved("Reshape", net.apply("BatchNormalization", bands, *statistics), np.int64([1, 12, 20, 50]))
    along = net.conv(net.depthwise(net.apply("ReduceMean", y, np.int64([2])), [1, 3]), 12, relu=False)
    net.output(net.pooled(net.apply("Add", x, net.apply("Add", y, along), relu=True)))


def nibble_perceptron(net: Builder) -> None:
    """Dense layers of 4-bit weights in blocks, which may round their inputs to 8 bits."""
    x: Features | str = net.input(1, 128)
    for inputs, units in (128, 256), (256, 128):
        codes = net.random.randint(256, size=(units, inputs // 32, 16)).astype(np.uint8)
        scales = abs(net.normal(units, inputs // 32, deviation=0.2 * inputs**-0.5))
        form: dict[str, Any] = {"K": inputs, "N": units, "block_size": 32, "accuracy_level": 4}
        x = net.node("MatMulNBits", x, codes, scales, domain="com.microsoft", **form)
    net.output(x)


def transformer(net: Builder) -> None:
    """One encoder layer with four heads, on 50 tokens."""
    tokens, width, heads = 50, 64, 4

    def normalized(x: Features) -> Features:
        return net.apply(
            "LayerNormalization", x, 1 + net.normal(width, deviation=0.1), net.normal(width, deviation=0.1)
        )

    def by_head(x: Features, order: list[int]) -> Features:
        split = net.moved("Reshape", net.dense(x, width), np.int64([1, tokens, heads, -1]), rank=4)
        return net.moved("Transpose", split, perm=order)

    x = net.dense(net.input(1, tokens, 16), width)
    y = normalized(x)
    queries, keys, values = by_head(y, [0, 2, 1, 3]), by_head(y, [0, 2, 3, 1]), by_head(y, [0, 2, 1, 3])
    scores = net.apply("Mul", net.apply("MatMul", queries, keys), np.float32((width / heads) ** -0.5))
    y = net.moved("Transpose", net.apply("MatMul", net.apply("Softmax", scores), values), perm=[0, 2, 1, 3])
    x = net.apply("Add", x, net.dense(net.moved("Reshape", y, np.int64([1, tokens, width]), rank=3), width))
    x = net.apply("Add", x, net.dense(net.dense(normalized(x), 2 * width, relu=True), width))
    net.output(net.dense(net.apply("ReduceMean", x, np.int64([1])), 8))


def lstm(net: Builder) -> None:
    """Two layers, on 30 steps."""
    x: Features | str = net.input(30, 1, 16)
    for inputs in 16, 48:
        steps, last = net.node_with_outputs(2, "LSTM", x, *_cell_parameters(net, 4, inputs, 48), hidden_size=48)
        x = net.node("Squeeze", steps, np.int64([1]))
    net.output(net.dense(Features(last, 48, 3), 6))


def dynamic_lstm(net: Builder) -> None:
    """The same, as ONNX Runtime's dynamic quantisation leaves it."""
    x: Features | str = net.input(30, 1, 16)
    for inputs in 16, 48:
        *matrices, bias = _cell_parameters(net, 4, inputs, 48)
        (weights, scale), (recurrence, recurrence_scale) = (_in_seven_bits(each.swapaxes(1, 2)) for each in matrices)
        levels = [np.float32([scale]), np.int8([0]), np.float32([recurrence_scale]), np.int8([0])]
        operands = [x, weights, recurrence, bias, "", "", "", "", *levels]
        steps, last = net.node_with_outputs(2, "DynamicQuantizeLSTM", *operands, hidden_size=48, domain="com.microsoft")
        x = net.node("Squeeze", steps, np.int64([1]))
    net.output(net.dense(Features(last, 48, 3), 6))


def gru_denoiser(net: Builder) -> None:
    """One frame: a GRU whose state is kept between runs gives a gain for each band."""
    bands, memory = net.input(1, 1, 64), net.input(1, 1, 96, name="memory")
    x = net.dense(bands, 96, relu=True)
    parameters = _cell_parameters(net, 3, 96, 96)
    _, last = net.node_with_outputs(2, "GRU", x, *parameters, "", memory, hidden_size=96, linear_before_reset=1)
    net.output(net.apply("Mul", bands, net.apply("Sigmoid", net.dense(Features(last, 96, 3), 64))))
    net.output(last, "next_memory")


def log_mel(net: Builder) -> None:
    """A second of audio at 16 kHz becomes 40 bands."""
    signal = net.node("Unsqueeze", net.input(1, 16000), np.int64([2]))
    spectrum = net.node("STFT", signal, np.int64(160), np.hanning(513)[:-1].astype(np.float32), np.int64(512))
    power = net.node("ReduceSum", net.node("Pow", spectrum, np.float32(2)), np.int64([-1]), keepdims=0)
    edges = (np.geomspace(700, 8700, 42) - 700) * 256 / 8000
    triangles = [np.interp(np.arange(257), edges[band : band + 3], [0, 1, 0]) for band in range(40)]
    bands = net.node("MatMul", power, np.float32(triangles).T)
    net.output(net.node("Log", net.node("Add", bands, np.float32(1e-6))))


def dynamic_perceptron(net: Builder) -> None:
    """Dense layers as ONNX Runtime's dynamic quantisation leaves them."""
    x: Features | str = net.input(1, 490)
    for inputs, units in (490, 256), (256, 128), (128, 12):
        weights, weight_scale = _in_seven_bits(net.normal(inputs, units, deviation=(2 / inputs) ** 0.5))
        levels, scale, zero_point = net.node_with_outputs(3, "DynamicQuantizeLinear", x)
        sums = net.node("Cast", net.node("MatMulInteger", levels, weights, zero_point, np.int8(0)), to=1)
        scaled = net.node("Mul", sums, net.node("Mul", scale, weight_scale))
        y = net.node("Add", scaled, net.normal(units, deviation=0.1))
        x = net.node("Relu", y) if units != 12 else y
    net.output(x)


def forest(net: Builder) -> None:
    """Twenty full trees of depth six, on 16 features."""
    trees, branches, leaves = 20, 63, 64
    nodes = np.tile(np.arange(branches + leaves), trees)
    tree_of, is_leaf = np.repeat(np.arange(trees), branches + leaves), nodes >= branches
    y = net.node(
        "TreeEnsembleRegressor",
        net.input(1, 16),
        domain="ai.onnx.ml",
        n_targets=4,
        nodes_treeids=tree_of.tolist(),
        nodes_nodeids=nodes.tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_featureids=net.random.randint(16, size=nodes.size).tolist(),
        nodes_values=net.normal(nodes.size, deviation=1).tolist(),
        nodes_truenodeids=np.where(is_leaf, 0, 2 * nodes + 1).tolist(),
        nodes_falsenodeids=np.where(is_leaf, 0, 2 * nodes + 2).tolist(),
        target_treeids=tree_of[is_leaf].tolist(),
        target_nodeids=nodes[is_leaf].tolist(),
        target_ids=net.random.randint(4, size=trees * leaves).tolist(),
        target_weights=net.normal(trees * leaves, deviation=1).tolist(),
    )
    net.output(y)


def _cell_parameters(net: Builder, gates: int, inputs: int, units: int) -> list[Array]:
    """The weights, the recurrent weights and the biases of a recurrent layer."""
    return [
        net.normal(1, gates * units, inputs, deviation=inputs**-0.5),
        net.normal(1, gates * units, units, deviation=units**-0.5),
        net.normal(1, 2 * gates * units, deviation=0.1),
    ]


def _in_seven_bits(values: Array) -> tuple[Array, np.float32]:
    """The levels and their scale. With eight bits, ONNX Runtime's products saturate on some x86 CPUs."""
    scale = np.float32(abs(values).max() / 63)
    return np.rint(values / scale).astype(np.int8), scale
