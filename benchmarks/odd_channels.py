"""Cycles for each multiply-add on a Cortex-M4, in two int8 networks whose channel counts suit no kernel's tiles.

Exits with 1 if either is over its limit.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from measure import measure

SIDE = 32
SCALE = np.float32(0.05)  # of every activation


@dataclass(frozen=True)
class Features:
    name: str
    channels: int
    side: int


class Network:
    """A QDQ graph with random weights, from an int8 image in channels-last order."""

    def __init__(self) -> None:
        self.macs = 0
        self._rng = np.random.default_rng(0)
        self._graph = onnx.GraphProto(name="net")
        self._graph.input.append(onnx.helper.make_tensor_value_info("x", onnx.TensorProto.INT8, [1, SIDE, SIDE, 3]))
        image = self._node("Transpose", "x", perm=[0, 3, 1, 2])
        self.input = Features(self._node("DequantizeLinear", image, SCALE, np.int8(0)), 3, SIDE)

    def conv(
        self, x: Features, channels: int, taps: int = 1, stride: int = 1, groups: int = 1, relu: bool = True
    ) -> Features:
        values = self._rng.integers(-127, 128, (channels, x.channels // groups, taps, taps), np.int8)
        scales = (self._rng.uniform(0.01, 0.02, channels) / np.sqrt(values[0].size)).astype(np.float32)
        weights = self._node("DequantizeLinear", values, scales, axis=0)
        bias = self._node("DequantizeLinear", self._rng.integers(-999, 999, channels, np.int32), SCALE * scales, axis=0)
        y = self._node("Conv", x.name, weights, bias, strides=[stride] * 2, pads=[taps // 2] * 4, group=groups)
        side = -(-x.side // stride)
        self.macs += side * side * values.size
        return Features(self._quantized(self._node("Relu", y), -128) if relu else self._quantized(y, 0), channels, side)

    def inverted_residual(self, x: Features, wide: int, channels: int, taps: int, stride: int = 1) -> Features:
        y = self.conv(self.conv(self.conv(x, wide), wide, taps, stride, groups=wide), channels, relu=False)
        if (y.channels, y.side) != (x.channels, x.side):
            return y
        return Features(self._quantized(self._node("Add", x.name, y.name), 0), channels, y.side)

    def finish(self, x: Features) -> onnx.ModelProto:
        y = self._node("QuantizeLinear", self._node("GlobalAveragePool", x.name), SCALE, np.int8(-128))
        self._graph.output.append(onnx.helper.make_tensor_value_info(y, onnx.TensorProto.INT8, [1, x.channels, 1, 1]))
        return onnx.helper.make_model(self._graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])

    def _quantized(self, name: str, zero_point: int) -> str:
        stored = self._node("QuantizeLinear", name, SCALE, np.int8(zero_point))
        return self._node("DequantizeLinear", stored, SCALE, np.int8(zero_point))

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, or a constant."""
        output = f"{operator}_{len(self._graph.node)}"
        names = [value if isinstance(value, str) else f"{output}_{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self._graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
        self._graph.node.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output


def plain_stack(net: Network) -> Features:
    x = net.input
    for channels, stride in [(10, 1), (10, 1), (22, 2), (22, 1), (38, 2), (38, 1)]:
        x = net.conv(x, channels, 3, stride)
    return x


def inverted_residuals(net: Network) -> Features:
    x = net.conv(net.input, 12, 3)
    for block in [(36, 12, 3, 1), (36, 18, 3, 2), (42, 18, 5, 1), (42, 22, 5, 2), (44, 22, 3, 1)]:
        x = net.inverted_residual(x, *block)
    return net.conv(x, 44)


def main() -> int:
    image = np.random.default_rng(1).integers(-128, 128, (SIDE, SIDE, 3), np.int8)
    is_over = False
    print(f"{'network':20}{'multiply-adds':>14}{'cycles each':>13}{'limit':>7}{'with wait states':>18}")
    for build, limit in ((plain_stack, 1.5), (inverted_residuals, 2.4)):
        net = Network()
        counts = measure(net.finish(build(net)), image[None])
        each, waiting = counts.cycles / net.macs, (counts.cycles + counts.flash_stalls) / net.macs
        is_over |= each > limit
        print(f"{build.__name__:20}{net.macs:14}{each:13.2f}{limit:7}{waiting:18.2f}")
    print(f"The limits are {'exceeded' if is_over else 'met'}.")
    return int(is_over)


if __name__ == "__main__":
    sys.exit(main())
