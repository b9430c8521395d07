"""Layers whose channels do not mix: pools, sums and depthwise convolutions, several channels of one pixel at a time."""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.ir.c_types import value_type
from onnx2c.ir.dims import upper
from onnx2c.ir.layers import ChannelSum, Conv, Pool
from onnx2c.kernels.floats.lanes import Scalars
from onnx2c.kernels.floats.tile import constant_bytes
from onnx2c.kernels.geometry import groups_of
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render

_COLUMN_BAND = 8  # rows of a single pixel are too short to be worth a call each

# For each variable: the cycles at each tap, and the bytes of code.
_COSTS = {"depthwise": (5.0, 48), "mean": (2.5, 28), "max": (8.0, 48), "sum": (2.5, 28)}


def kernels(layer: Conv | Pool | ChannelSum, lanes: Scalars) -> Iterator[Kernel]:
    yield _kernel(layer, lanes, 1)
    if layer.source.shape[2] == 1 and upper(layer.source.shape[1]) > 1 and isinstance(layer, ChannelSum):
        yield _kernel(layer, lanes, _COLUMN_BAND)


def _kernel(layer: Conv | Pool | ChannelSum, lanes: Scalars, band: int) -> Kernel:
    # Each block is how often it runs, and the first channel and the lanes of each of its variables.
    blocks = [
        (number, [(first, min(lanes.width, size - first)) for first in range(0, size, lanes.width)])
        for size, number in groups_of(lanes.width * lanes.held, layer.channels)
    ]
    if isinstance(layer, ChannelSum):
        kind, pixels, rows, columns = "sum", 1, 1, upper(layer.source.shape[2])
    else:
        kind = "depthwise" if isinstance(layer, Conv) else "mean" if layer.is_mean else "max"
        pixels, rows, columns = upper(layer.result.shape[2]), layer.rows.taps, layer.columns.taps
    tap_cycles, variable_bytes = _COSTS[kind]

    def cycles(count: int) -> float:
        def of_block(variables: int) -> float:
            return 10 + 7 * variables + count * rows * (8 + columns * (5 + tap_cycles * variables))

        return 30 + pixels * (20 + sum(number * of_block(len(variables)) for number, variables in blocks))

    def write(unit: Unit) -> str:
        if lanes.header:
            unit.include(lanes.header)
        values = {"layer": layer, "unit": unit, "lanes": lanes, "kind": kind, "blocks": blocks}
        if isinstance(layer, Conv):
            values["W"] = value_type(layer.weights.dtype)
            values["weights"] = unit.constant("weights", layer.weights.transpose(1, 2, 3, 0))
        return render("floats/channelwise.c.j2", **values)

    return Kernel(
        name=f"{lanes.name} {kind}",
        write=write,
        cycles=cycles,
        code_bytes=100 + sum(80 + variable_bytes * len(variables) for _, variables in blocks),
        weight_bytes=constant_bytes(layer) if isinstance(layer, Conv) else 0,
        band=band,
        stack_bytes=280,
        requires=lanes.requires,
    )
