"""What the vectors of the ESP32-S3 offer. They work only on integers."""

from __future__ import annotations

from collections.abc import Iterable

from onnx2c.ir.layers import Add, ChannelSum, Pool
from onnx2c.kernels.convolution import FixedConv
from onnx2c.kernels.isa.pie import add, depthwise, products, reduce
from onnx2c.kernels.isa.pie.code import Pie
from onnx2c.kernels.isa.pie.conv import kernels as conv_kernels
from onnx2c.kernels.isa.vector import VectorUnit
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.products.multiplier import Family


class PieUnit(VectorUnit):
    name = Pie.name
    replaces_scalars = False  # Its strips take scratch, and a layer with few channels leaves most lanes empty.

    def convolutions(self, conv: FixedConv) -> Iterable[Kernel]:
        return conv_kernels(conv, self.cpu)

    def depthwise(self, conv: FixedConv) -> Iterable[Kernel]:
        return depthwise.kernels(conv, self.cpu)

    def pools(self, layer: Pool) -> Iterable[Kernel]:
        return reduce.pools(layer, self.cpu)

    def channel_sums(self, layer: ChannelSum) -> Iterable[Kernel]:
        return reduce.channel_sums(layer, self.cpu)

    def adds(self, layer: Add) -> Iterable[Kernel]:
        return add.kernels(layer, self.cpu)

    def products(self, is_integer: bool) -> Family | None:
        return products.FAMILY if is_integer else None
