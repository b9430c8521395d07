"""Which kernels can run a layer on a CPU."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from onnx2c.ir.layers import Layer
from onnx2c.kernels import dsp, floats, fourier, helium, portable, scalar, sparse
from onnx2c.kernels.kernel import Kernel
from onnx2c.target.cpu import Cpu

# Each family yields every variant that it has for the layer: none, or several that trade speed, RAM and flash.
FAMILIES: list[Callable[[Layer, Cpu], Iterable[Kernel]]] = [
    dsp.kernels,
    helium.kernels,
    scalar.kernels,
    floats.kernels,
    fourier.kernels,
    sparse.kernels,
]


def kernels_for(layer: Layer, cpu: Cpu) -> list[Kernel]:
    """The portable kernel comes first. It takes any `count` and the least scratch, so it can stand in for others."""
    return [portable.kernel(layer, cpu), *(kernel for family in FAMILIES for kernel in family(layer, cpu))]
