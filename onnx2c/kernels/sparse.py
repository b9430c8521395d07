"""Products with a constant matrix that is mostly zero, such as a mel filter bank or a pruned dense layer.

Each output channel keeps only the groups of four weights that it needs. A group is either a run of neighbouring inputs,
which takes one index and suits a banded matrix, or any four, which takes four indices.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from onnx2c.emit.unit import Unit
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dims import upper
from onnx2c.ir.dtypes import FLOAT, Array
from onnx2c.ir.layers import Conv, Layer
from onnx2c.kernels.isa.mve import FLOAT_REQUIRES
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu, Feature

_GROUP = 4
_MOST_DENSITY = 0.4  # above it, the indices cost more than the zeros
_MOST_CHANNELS = 2**16


def kernels(layer: Layer, cpu: Cpu) -> Iterator[Kernel]:
    if not isinstance(layer, Conv) or layer.weights.shape[1:] != (1, 1, layer.channels) or layer.pads_columns:
        return
    matrix = layer.weights[:, 0, 0]
    is_sparse = np.count_nonzero(~layer.zero_weights) <= _MOST_DENSITY * matrix.size
    if not is_sparse or not _GROUP <= layer.channels <= _MOST_CHANNELS:
        return
    is_vector = cpu.has(Feature.MVE_FLOAT) and matrix.dtype == FLOAT
    yield _kernel(layer, cpu, [_runs(row) for row in matrix], is_banded=True, is_vector=is_vector)
    yield _kernel(layer, cpu, [_scattered(row) for row in matrix], is_banded=False, is_vector=is_vector)


def _runs(row: Array) -> Array:
    """The inputs of each group. The last run moves back to end with the row, so it may repeat some."""
    starts: list[int] = []
    for at in np.flatnonzero(row).tolist():
        if not starts or at >= starts[-1] + _GROUP:
            starts.append(min(at, len(row) - _GROUP))
    return np.asarray(np.add.outer(np.array(starts, int), np.arange(_GROUP)))


def _scattered(row: Array) -> Array:
    """The last input is repeated to fill its group."""
    inputs = np.flatnonzero(row)
    return np.append(inputs, inputs[-1:].repeat(-len(inputs) % _GROUP)).reshape(-1, _GROUP)


def _weights(row: Array, inputs: Array) -> Array:
    """Zero for an input that came before."""
    weights, (unique, first) = np.zeros(inputs.size, row.dtype), np.unique(inputs, return_index=True)
    weights[first] = row[unique]
    return weights


def _kernel(layer: Conv, cpu: Cpu, inputs: list[Array], *, is_banded: bool, is_vector: bool) -> Kernel:
    counts = np.array([len(groups) for groups in inputs], np.uint16)
    indices = np.concatenate(inputs)[:, : 1 if is_banded else _GROUP].astype(np.min_scalar_type(layer.channels - 1))
    groups, outputs = len(indices), layer.out_channels

    def write(unit: Unit) -> str:
        if is_vector:
            unit.include("arm_mve.h")
        weights = np.concatenate([_weights(row, own) for row, own in zip(layer.weights[:, 0, 0], inputs, strict=True)])
        tables = {"counts": counts, "indices": indices, "weights": weights}
        return render("sparse.c.j2", layer=layer, unit=unit, c_type=value_type, is_vector=is_vector, **tables)

    if is_vector:
        group_cycles = cpu.cycles(vector_access=2 if is_banded else 7, vector_float=1, load=1, alu=2, branch=1)
    else:
        sums = {"multiply_add": 4} if layer.is_integer else {"float": 4, "float_multiply_add": 2}
        group_cycles = cpu.cycles(**sums, load=5 if is_banded else 7, alu=4 if is_banded else 7, branch=1)
    output_cycles = cpu.cycles(load=3, store=1, alu=6, float=4 * is_vector, branch=1) + cpu.timing.missed_branch
    pixel_cycles = group_cycles * groups + output_cycles * outputs
    return Kernel(
        name=f"{'helium ' * is_vector}sparse {'banded' if is_banded else 'scattered'}",
        write=write,
        cycles=lambda count: 30 + count * upper(layer.result.shape[2]) * pixel_cycles,
        code_bytes=260,
        weight_bytes=indices.nbytes + groups * _GROUP * layer.weights.itemsize + outputs * 10,
        stack_bytes=176,
        requires=FLOAT_REQUIRES if is_vector else "",
    )
