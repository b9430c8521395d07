"""The architectures of MLPerf Tiny's five reference models."""

from __future__ import annotations

from benchmarks.networks.builder import Builder


def keyword_spotting(net: Builder) -> None:
    x = net.conv(net.image(49, 10, 1), 64, (10, 4), 2)
    for _ in range(4):
        x = net.conv(net.depthwise(x), 64)
    net.classify(net.pooled(x), 12)


def resnet8(net: Builder) -> None:
    x = net.conv(net.image(32, 32, 3), 16, 3)
    for filters, stride in (16, 1), (32, 2), (64, 2):
        main = net.conv(net.conv(x, filters, 3, stride), filters, 3, relu=False)
        shortcut = x if stride == 1 else net.conv(x, filters, 1, stride, relu=False)
        x = net.apply("Add", shortcut, main, relu=True)
    net.classify(net.pooled(x), 10)


def visual_wake_words(net: Builder) -> None:
    """MobileNetV1 at a quarter of its width."""
    x = net.conv(net.image(96, 96, 3), 8, 3, 2)
    for filters, stride in [(16, 1), (32, 2), (32, 1), (64, 2), (64, 1), (128, 2), *[(128, 1)] * 5, (256, 2), (256, 1)]:
        x = net.conv(net.depthwise(x, 3, stride), filters)
    net.classify(net.pooled(x), 2)


def anomaly_detection(net: Builder) -> None:
    x = net.input(1, 640)
    for units in [*[128] * 4, 8, *[128] * 4]:
        x = net.dense(x, units, relu=True)
    net.output(net.dense(x, 640))


def streaming_wake_word(net: Builder) -> None:
    x = net.image(30, 1, 40)
    for taps, filters in (3, 128), (5, 128), (10, 128), (15, 32):
        x = net.conv(net.depthwise(x, (taps, 1), relu=False, pads=[0] * 4), filters)
    net.classify(net.moved("Flatten", x, rank=2), 3)
