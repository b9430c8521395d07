"""Softmax, four classes at a time."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.ir.layers import Softmax
from onnx2c.kernels.isa.mve.intrinsics import FLOATS, INTEGERS
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.rowwise import rowwise_kernel
from onnx2c.kernels.softmax import LEVELS
from onnx2c.kernels.weights import padded

_MOST_IN_LANES = 1024  # floats that four lanes add in order


def kernels(layer: Softmax) -> Iterator[Kernel]:
    vectors = -(-layer.channels // 4)
    if layer.exponentials is None:
        if layer.channels <= _MOST_IN_LANES:
            template = "isa/mve/intrinsics/float_softmax.c.j2"
            yield rowwise_kernel("helium softmax", template, layer, 70 + 60 * vectors, code_bytes=700, dialect=FLOATS)
    elif layer.channels < LEVELS and layer.channels * int(layer.exponentials[0]) < 2**32:
        table = padded(layer.exponentials, LEVELS)
        yield rowwise_kernel(
            "helium softmax",
            "isa/mve/intrinsics/integer_softmax.c.j2",
            layer,
            130 + 36 * vectors,
            code_bytes=1100,
            weight_bytes=table.nbytes,
            dialect=INTEGERS,
            exponentials=table,
        )
