"""Small networks whose time and RAM would go to values that nothing reads, or to passes that could be one."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper

from benchmarks.networks.builder import Builder, Features


def statistics(net: Builder) -> None:
    """Moments and extremes of six axes of motion, and then a perceptron."""
    x, time = net.input(1, 200, 6), np.int64([1])

    def moment(values: Features | str, order: int) -> str:
        return net.node("ReduceMean", net.node("Pow", values, np.float32(order)), time)

    mean = net.node("ReduceMean", x, time)
    centred = net.node("Sub", x, mean)
    deviation = net.node("Sqrt", moment(centred, 2))
    scores = net.node("Div", centred, deviation)
    extremes = [net.node(operator, x, time) for operator in ("ReduceMin", "ReduceMax")]
    figures = net.node("Concat", mean, deviation, moment(scores, 3), moment(scores, 4), *extremes, axis=2)
    net.output(net.dense(net.dense(Features(figures, 36, 3), 16, relu=True), 4))


def enhancer(net: Builder) -> None:
    """Audio to audio: a gain for each bin of 12 frames, the inverse transform, and an overlap-add."""
    length, step, frames = 256, 128, 12
    samples, window = step * (frames + 1), np.sqrt(np.hanning(length + 1)[:-1]).astype(np.float32)
    signal = net.node("Unsqueeze", net.input(1, samples), np.int64([2]))
    bins = net.node("STFT", signal, np.int64(step), window, np.int64(length), onesided=0)
    power = Features(net.node("ReduceL2", bins, np.int64([3]), keepdims=0), length, 3)
    gains = net.apply("Sigmoid", net.dense(net.apply("Tanh", net.dense(power, 8)), length))
    gained = net.node("Mul", bins, net.node("Unsqueeze", gains, np.int64([3])))
    real = net.node("Gather", net.node("DFT", gained, "", np.int64(2), inverse=1), np.int64(0), axis=3)
    columns = net.node("Transpose", net.node("Mul", real, window), perm=[0, 2, 1])
    net.output(net.node("Col2Im", columns, np.int64([1, samples]), np.int64([1, length]), strides=[1, step]))


def state_space(net: Builder) -> None:
    """A selective scan of 24 channels with 16 numbers of state each, unrolled over 12 steps."""
    x = net.dense(net.input(1, 12, 6), 24)
    rates = net.node("Unsqueeze", net.apply("Softplus", net.dense(x, 24)), np.int64([3]))
    decays = net.node("Exp", net.node("Mul", rates, -abs(net.normal(24, 16, deviation=1))))
    gains = net.node("Mul", rates, net.node("Unsqueeze", net.dense(x, 16), np.int64([2])))
    state, readout, results = net.node("Gather", gains, np.int64(0), axis=1), net.dense(x, 16), []
    for step in range(1, 12):
        decay, gain, weights = (net.node("Gather", each, np.int64([step]), axis=1) for each in (decays, gains, readout))
        state = net.node("Add", net.node("Mul", decay, state), gain)
        results.append(net.node("MatMul", state, net.node("Reshape", weights, np.int64([16]))))
    net.output(net.node("Concat", *results, axis=1))


def box_decoder(net: Builder) -> None:
    """The end of a detector: each side of a box is the mean of 16 bins, and 10 of 144 anchors are kept."""
    x = net.input(1, 144, 16)
    scores = net.node("ReduceMax", net.dense(x, 4), np.int64([2]))
    _, best = net.node_with_outputs(2, "TopK", scores, np.int64([10]), axis=1)
    shares = net.node("Softmax", net.node("Reshape", net.dense(x, 64), np.int64([1, 144, 4, 16])))
    sides = net.node("MatMul", shares, np.arange(16, dtype=np.float32).reshape(16, 1))
    net.output(net.node("Gather", sides, net.node("Reshape", best, np.int64([10])), axis=1))


def segmentation_head(net: Builder) -> None:
    """Six classes, enlarged eight times, and the greatest at each pixel."""
    classes = net.conv(net.image(6, 6, 8), 6, relu=False)
    large = net.node("Resize", classes, "", np.float32([1, 1, 8, 8]), mode="linear")
    net.output(net.node("Cast", net.node("ArgMax", large, axis=1), to=TensorProto.UINT8))


def while_cell(net: Builder) -> None:
    """A recurrent cell as TensorFlow writes it: a while loop with a counter of its own, which fills a list."""
    steps, units = 50, 16
    x = net.dense(net.input(steps, 1, 6), units)
    constants = net.normal(units, units, deviation=0.2), np.int64(1), np.int64(steps), np.int64([1])
    weights, one, end, shape = (net.node("Identity", each) for each in constants)
    nodes = [
        helper.make_node("Gather", [x.name, "at"], ["given"]),
        helper.make_node("MatMul", ["state", weights], ["product"]),
        helper.make_node("Add", ["given", "product"], ["total"]),
        helper.make_node("Tanh", ["total"], ["next_state"]),
        helper.make_node("Reshape", ["at", shape], ["place"]),
        helper.make_node("ScatterND", ["items", "place", "next_state"], ["next_items"]),
        helper.make_node("Add", ["at", one], ["next_at"]),
        helper.make_node("Less", ["next_at", end], ["goes_on"]),
    ]
    inputs = [
        helper.make_tensor_value_info("trip", TensorProto.INT64, []),
        helper.make_tensor_value_info("went_on", TensorProto.BOOL, []),
        helper.make_tensor_value_info("at", TensorProto.INT64, []),
        helper.make_tensor_value_info("state", TensorProto.FLOAT, [1, units]),
        helper.make_tensor_value_info("items", TensorProto.FLOAT, [steps, 1, units]),
    ]
    outputs = list(map(helper.make_empty_tensor_value_info, ["goes_on", "next_at", "next_state", "next_items"]))
    initial = np.int64(0), np.zeros((1, units), np.float32), np.zeros((steps, 1, units), np.float32)
    body = helper.make_graph(nodes, "cell", inputs, outputs)
    *_, items = net.node_with_outputs(3, "Loop", "", True, *initial, body=body)
    net.output(net.node("ReduceMean", items, np.int64([0])))


def neck(net: Builder) -> None:
    """A wide stage that feeds a deeper one and a pooled side branch, which meet again at the end."""
    wide = net.conv(net.image(48, 48, 3), 32)
    x = net.conv(net.depthwise(wide, 3, 2), 16)
    for _ in range(2):
        x = net.apply("Add", x, net.conv(net.depthwise(x), 16))
    side = net.moved("MaxPool", wide, kernel_shape=[4, 4], strides=[4, 4])
    net.output(net.conv(net.concat(side, net.conv(net.depthwise(x, 3, 2), 16)), 4, relu=False))
