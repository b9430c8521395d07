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
from onnx2c.ir.dtypes import FLOAT, Array, is_half
from onnx2c.ir.layers import Conv
from onnx2c.kernels.isa.dialect import PLAIN, Dialect
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu

_GROUP = 4
_MOST_DENSITY = 0.4  # above it, the indices cost more than the zeros
_MOST_CHANNELS = 2**16


def kernels(layer: Conv, cpu: Cpu, floats: Dialect) -> Iterator[Kernel]:
    if layer.weights.shape[1:] != (1, 1, layer.channels) or layer.pads_columns or is_half(layer.weights.dtype):
        return
    matrix = layer.weights[:, 0, 0]
    is_sparse = np.count_nonzero(~layer.zero_weights) <= _MOST_DENSITY * matrix.size
    if not is_sparse or not _GROUP <= layer.channels <= _MOST_CHANNELS:
        return
    dialect = floats if matrix.dtype == FLOAT and floats.lanes == _GROUP else PLAIN
    yield _kernel(layer, cpu, dialect, [_runs(row) for row in matrix], is_banded=True)
    yield _kernel(layer, cpu, dialect, [_scattered(row) for row in matrix], is_banded=False)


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


def _kernel(layer: Conv, cpu: Cpu, dialect: Dialect, inputs: list[Array], *, is_banded: bool) -> Kernel:
    counts = np.array([len(groups) for groups in inputs], np.uint16)
    indices = np.concatenate(inputs)[:, : 1 if is_banded else _GROUP].astype(np.min_scalar_type(layer.channels - 1))
    groups, outputs = len(indices), layer.out_channels

    def write(unit: Unit) -> str:
        dialect.include(unit)
        weights = np.concatenate([_weights(row, own) for row, own in zip(layer.weights[:, 0, 0], inputs, strict=True)])
        tables = {"counts": counts, "indices": indices, "weights": weights}
        return render("sparse.c.j2", layer=layer, unit=unit, c_type=value_type, dialect=dialect, **tables)

    if dialect.is_vector:
        group_cycles = cpu.cycles(vector_access=2 if is_banded else 7, vector_float=1, load=1, alu=2, branch=1)
    else:
        sums = {"multiply_add": 4} if layer.is_integer else {"float": 4, "float_multiply_add": 2}
        group_cycles = cpu.cycles(**sums, load=5 if is_banded else 7, alu=4 if is_banded else 7, branch=1)
    lane_sums = _GROUP if dialect.is_vector else 0
    output_cycles = cpu.cycles(load=3, store=1, alu=6, float=lane_sums, branch=1) + cpu.timing.missed_branch
    pixel_cycles = group_cycles * groups + output_cycles * outputs
    name = "sparse banded" if is_banded else "sparse scattered"
    return Kernel(
        name=f"{dialect.name} {name}" if dialect.is_vector else name,
        write=write,
        cycles=lambda count: 30 + count * upper(layer.result.shape[2]) * pixel_cycles,
        code_bytes=260,
        weight_bytes=indices.nbytes + groups * _GROUP * layer.weights.itemsize + outputs * 10,
        stack_bytes=176,
        is_sparse=True,
        requires=dialect.requires,
    )
