"""What Helium offers. A core may have it for integers alone."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from onnx2c.ir.dims import Index
from onnx2c.ir.layers import Add, ChannelSum, Normalization, Pool, Softmax, Spectrum
from onnx2c.kernels import fourier, normalization
from onnx2c.kernels.channelwise.lanes import ScalarLanes
from onnx2c.kernels.convolution import FixedConv
from onnx2c.kernels.gemm.floats.tile import Engine
from onnx2c.kernels.isa.mve.assembly import add, depthwise, reduce
from onnx2c.kernels.isa.mve.assembly import products as float_products
from onnx2c.kernels.isa.mve.assembly.conv import kernels as conv_kernels
from onnx2c.kernels.isa.mve.assembly.float_tiles import HeliumTiles
from onnx2c.kernels.isa.mve.assembly.scaled_sums import HeliumSumLoop
from onnx2c.kernels.isa.mve.code import Mve
from onnx2c.kernels.isa.mve.intrinsics import FLOATS, INTEGERS, maps, softmax
from onnx2c.kernels.isa.mve.intrinsics import products as integer_products
from onnx2c.kernels.isa.mve.intrinsics.fourier import VectorArithmetic
from onnx2c.kernels.isa.mve.intrinsics.lanes import VectorLanes
from onnx2c.kernels.isa.vector import VectorUnit
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.maps.nest import Store
from onnx2c.kernels.maps.steps import VectorLoop
from onnx2c.kernels.products.multiplier import Family
from onnx2c.target.cpu import Feature


class Helium(VectorUnit):
    name = Mve.name

    def convolutions(self, conv: FixedConv) -> Iterable[Kernel]:
        return conv_kernels(conv, self.cpu)

    def depthwise(self, conv: FixedConv) -> Iterable[Kernel]:
        return depthwise.kernels(conv, self.cpu)

    def pools(self, layer: Pool) -> Iterable[Kernel]:
        yield reduce.pool(layer, self.cpu)

    def channel_sums(self, layer: ChannelSum) -> Iterable[Kernel]:
        if layer.is_integer:
            yield reduce.channel_sum(layer, self.cpu)

    def adds(self, layer: Add) -> Iterable[Kernel]:
        yield add.kernel(layer, self.cpu)

    def softmaxes(self, layer: Softmax) -> Iterable[Kernel]:
        if layer.is_integer or self.has_floats:
            yield from softmax.kernels(layer)

    def normalizations(self, layer: Normalization) -> Iterable[Kernel]:
        if layer.is_integer or self.has_floats:
            yield normalization.kernel(layer, self.cpu, INTEGERS if layer.is_integer else FLOATS, element_cycles=6)

    def spectra(self, layer: Spectrum) -> Iterable[Kernel]:
        if self.has_floats:
            yield from fourier.in_vectors(layer, self.cpu, VectorArithmetic)

    def products(self, is_integer: bool) -> Family | None:
        if is_integer:
            return integer_products.FAMILY
        return float_products.FAMILY if self.has_floats else None

    def float_tiles(self) -> Engine | None:
        return HeliumTiles(self.cpu.timing) if self.has_floats else None

    def float_lanes(self) -> ScalarLanes:
        return VectorLanes() if self.cpu.has(Feature.MVE_FLOAT) else ScalarLanes()

    def sum_loop(self) -> type[HeliumSumLoop]:
        return HeliumSumLoop

    def map_loop(self, index: Index, stores: Sequence[Store]) -> VectorLoop | None:
        return maps.vectorised(index, stores, takes_floats=self.has_floats)
