"""Small networks of the families that are used on images."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from benchmarks.networks.builder import Builder, Features


def odd_channels(net: Builder) -> None:
    """Plain convolutions, whose channel counts suit no kernel's tiles."""
    x = net.image(32, 32, 3)
    for filters, stride in (10, 1), (10, 1), (22, 2), (22, 1), (38, 2), (38, 1):
        x = net.conv(x, filters, 3, stride)
    net.output(net.pooled(x))


def pruned(net: Builder) -> None:
    """About half of the filters are all zeros."""
    x = net.image(32, 32, 3)
    for filters, stride in (16, 2), (32, 1), (64, 2):
        x = net.conv(x, filters, 3, stride, pruned_share=0.5)
    net.output(net.dense(net.pooled(x), 10))


def mobilenet_v2(net: Builder) -> None:
    """Inverted residual blocks with odd channel counts, and depthwise layers of 3x3 and 5x5."""
    x = net.conv(net.float_image(3, 32, 32), 12, 3)
    for wide, filters, taps, stride in (36, 12, 3, 1), (36, 18, 3, 2), (42, 18, 5, 1), (42, 22, 5, 2), (44, 22, 3, 1):
        y = net.conv(net.depthwise(net.conv(x, wide), taps, stride), filters, relu=False)
        x = net.apply("Add", x, y) if stride == 1 else y
    net.output(net.pooled(net.conv(x, 44)))


def mobilenet_v3(net: Builder) -> None:
    """Inverted residual blocks with hard-swish and squeeze-excite."""
    x = net.apply("HardSwish", net.conv(net.image(48, 48, 3), 16, 3, 2, relu=False))
    for wide, filters, taps, stride in (48, 24, 3, 2), (72, 24, 5, 1), (96, 40, 5, 2):
        y = net.apply("HardSwish", net.conv(x, wide, relu=False))
        y = net.apply("HardSwish", net.depthwise(y, taps, stride, relu=False))
        squeezed = net.conv(net.apply("GlobalAveragePool", y), wide // 4)
        gate = net.apply("HardSigmoid", net.conv(squeezed, wide, relu=False), alpha=1 / 6)
        y = net.conv(net.apply("Mul", y, gate), filters, relu=False)
        x = net.apply("Add", x, y) if stride == 1 else y
    net.output(net.dense(net.pooled(x), 10))


def yolo(net: Builder) -> None:
    """A detector with SiLU, Split, Concat, an upsampled skip and two heads."""

    def conv_silu(x: Features, filters: int, taps: int = 1, stride: int = 1) -> Features:
        y = net.conv(x, filters, taps, stride, relu=False)
        return net.apply("Mul", y, net.apply("Sigmoid", y))

    x = conv_silu(conv_silu(net.image(64, 64, 3), 8, 3, 2), 32, 3, 2)
    halves = net.node_with_outputs(2, "Split", x, axis=1, num_outputs=2)
    kept, worked = (net.activation(half, 16, 4) for half in halves)
    fine = conv_silu(net.concat(kept, net.apply("Add", worked, conv_silu(worked, 16, 3))), 32)
    coarse = conv_silu(fine, 48, 3, 2)
    coarse = conv_silu(net.concat(coarse, net.moved("MaxPool", coarse, kernel_shape=[5, 5], pads=[2] * 4)), 48)
    upsampled = net.moved("Resize", coarse, "", np.float32([1, 1, 2, 2]), mode="nearest")
    net.output(net.conv(conv_silu(net.concat(upsampled, fine), 24), 18, relu=False), "fine")
    net.output(net.conv(coarse, 18, relu=False), "coarse")


def unet(net: Builder) -> None:
    """A segmenter that goes up once by ConvTranspose and once by a bilinear Resize."""

    def halved(x: Features) -> Features:
        return net.moved("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])

    top = net.conv(net.image(32, 32, 1), 8, 3)
    middle = net.conv(halved(top), 16, 3)
    bottom = net.conv(halved(middle), 32, 3)
    parameters = net.parameters(bottom, net.normal(32, 16, 2, 2, deviation=0.2), 1)
    x = net.activation(net.node("ConvTranspose", bottom, *parameters, strides=[2, 2]), 16, 4)
    x = net.conv(net.concat(x, middle), 16, 3)
    x = net.moved("Resize", x, "", np.float32([1, 1, 2, 2]), mode="linear")
    net.output(net.conv(net.conv(net.concat(x, top), 8, 3), 2, relu=False))


def group_norms(net: Builder) -> None:
    """An InstanceNorm, and a GroupNorm with SiLU as PyTorch exports it."""
    x = net.conv(net.image(32, 32, 3), 8, 3, relu=False)
    x = net.apply("InstanceNormalization", x, 1 + net.normal(8, deviation=0.1), net.normal(8, deviation=0.1), relu=True)
    x = net.conv(x, 12, 3, relu=False)
    groups = net.moved("Reshape", x, np.int64([1, 3, -1]), rank=3)
    groups = net.apply("InstanceNormalization", groups, np.ones(3, np.float32), np.zeros(3, np.float32))
    x = net.moved("Reshape", groups, np.int64([1, 12, 32, 32]), rank=4)
    x = net.apply(
        "Add", net.apply("Mul", x, 1 + net.normal(12, 1, 1, deviation=0.1)), net.normal(12, 1, 1, deviation=0.1)
    )
    net.output(net.conv(net.apply("Mul", x, net.apply("Sigmoid", x)), 1, relu=False))


def halves(net: Builder) -> None:
    """A small classifier that was converted to float16."""
    x = net.node("Cast", net.float_image(3, 16, 16), to=TensorProto.FLOAT16)
    for inputs, filters, stride in (3, 16, 1), (16, 24, 2), (24, 24, 1):
        parameters = (
            net.normal(filters, inputs, 3, 3, deviation=(4 * inputs) ** -0.5),
            net.normal(filters, deviation=0.1),
        )
        x = net.node("Relu", net.node("Conv", x, *map(np.float16, parameters), pads=[1] * 4, strides=[stride] * 2))
    means = net.node("Flatten", net.node("GlobalAveragePool", x))
    net.output(net.node("MatMul", means, np.float16(net.normal(24, 10, deviation=0.2))))
