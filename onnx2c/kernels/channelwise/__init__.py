"""C for layers whose channels do not mix: several channels of one pixel at a time.

It serves float pools, sums and depthwise convolutions, and the integer pools and sums of cores with no SIMD.
"""

from __future__ import annotations

from collections.abc import Iterator

from onnx2c.emit.unit import Unit
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import is_half
from onnx2c.ir.layers import ChannelSum, Conv, Pool
from onnx2c.kernels.channelwise.lanes import Integers, ScalarLanes
from onnx2c.kernels.gemm.floats.tile import constant_bytes
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.kernels.tiling import cut, groups_of
from onnx2c.target.cpu import Cpu

_COLUMN_BAND = 8  # rows of a single pixel are too short to be worth a call each
_VARIABLE_BYTES = {"depthwise": 48, "mean": 28, "max": 48, "sum": 28}  # of code


def kernels(layer: Conv | Pool | ChannelSum, cpu: Cpu, float_lanes: ScalarLanes) -> Iterator[Kernel]:
    if not layer.is_integer and cpu.has_soft_float:
        return
    if isinstance(layer, Conv) and is_half(layer.weights.dtype):  # the assembly widens those in one instruction
        return
    lanes = Integers() if layer.is_integer else float_lanes
    yield _kernel(layer, cpu, lanes, 1)
    if layer.source.shape[2] == 1 and upper(layer.source.shape[1]) > 1 and layer.sums_rows:
        yield _kernel(layer, cpu, lanes, _COLUMN_BAND)


def _kernel(layer: Conv | Pool | ChannelSum, cpu: Cpu, lanes: ScalarLanes, band: int) -> Kernel:
    # Each block is how often it runs, and the first channel and the lanes of each of its variables.
    blocks = [
        (number, [(channels.start, len(channels)) for channels in cut(size, lanes.dialect.lanes)])
        for size, number in groups_of(lanes.dialect.lanes * lanes.held, layer.channels)
    ]
    if isinstance(layer, ChannelSum):
        kind, pixels, rows, columns = "sum", 1, 1, upper(layer.source.shape[2])
    else:
        kind = "depthwise" if isinstance(layer, Conv) else "mean" if layer.is_mean else "max"
        pixels, rows, columns = upper(layer.result.shape[2]), layer.rows.taps, layer.columns.taps
    tap, result, loop = lanes.tap_cycles(cpu, kind), lanes.result_cycles(cpu), cpu.cycles(alu=2, branch=1)

    def cycles(count: int) -> float:
        def of_block(variables: int) -> float:
            return 2 * loop + result * variables + count * rows * (2 * loop + columns * (loop + tap * variables))

        return 6 * loop + pixels * (4 * loop + sum(number * of_block(len(variables)) for number, variables in blocks))

    def write(unit: Unit) -> str:
        lanes.dialect.include(unit)
        values = {"layer": layer, "unit": unit, "lanes": lanes, "kind": kind, "blocks": blocks}
        if isinstance(layer, Conv):
            values["W"] = value_type(layer.weights.dtype)
            values["weights"] = unit.weights("weights", layer.weights.transpose(1, 2, 3, 0))
        return render("channelwise/channelwise.c.j2", T=value_type(layer.source.dtype), **values)

    return Kernel(
        name=f"{lanes.dialect.name} {kind}",
        write=write,
        cycles=cycles,
        code_bytes=100 + sum(80 + _VARIABLE_BYTES[kind] * len(variables) for _, variables in blocks),
        weight_bytes=constant_bytes(layer) if isinstance(layer, Conv) else 0,
        band=band,
        stack_bytes=176 if layer.is_integer else 280,
        requires=lanes.dialect.requires,
    )
