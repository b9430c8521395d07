"""Float attention whose numbers of queries and keys are known only at run time. Its loops over tiles are in C."""

from __future__ import annotations

import dataclasses
import math

from onnx2c.emit.function import Function, c_function
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import FLOAT
from onnx2c.ir.layers import Attention
from onnx2c.ir.layers.products import FEWEST_LINES, Matrices
from onnx2c.kernels import softmax
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.products.multiplier import Family
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu

_TILE = FEWEST_LINES
_FRAME_BYTES = 192


def kernel(layer: Attention, cpu: Cpu, family: Family) -> Kernel:
    """With fewer queries or keys than fill a tile, and in the portable kernel, each query runs in plain loops."""
    scores, mix, weighing = layer.scores.sized(), layer.mix.sized(), layer.weighting.softmax
    keys, rowwise = scores.columns, softmax.fastest(weighing, cpu, family.softmaxes(weighing))

    def weigh_row(unit: Unit) -> str:
        lines = ["const float *const rows[] = {out};", "const int32_t count = 1;", "(void)length;"]
        if (scale := layer.weighting.scale) is not None:
            lines.append(f"for (int32_t i = 0; i < length; i++) out[i] *= {unit.number('scale', scale, FLOAT)};")
        return "\n".join([*lines, rowwise.write(unit)])

    weigh = c_function(
        "weigh",
        ["float *out", "int32_t length"],
        weigh_row,
        code_bytes=rowwise.code_bytes,
        frame_bytes=rowwise.stack_bytes,
        cycles=rowwise.cycles(1),
    )
    tiles: list[Function] = []
    is_packed = family.reads_columns_together and scores.right.column_step != 1
    held = Matrices(0, (), keys, 1)
    if family.varying_multiplier:
        first = dataclasses.replace(scores, columns=_TILE, right=held if is_packed else scores.right, out=held)
        second = dataclasses.replace(mix, columns=_TILE, left=held)
        tiles = [family.multiplier(first, cpu).multiply, family.varying_multiplier(second, cpu).multiply]
        query = sum(tile.cycles * -(-n // _TILE) for tile, n in zip(tiles, (keys, mix.columns), strict=True)) / _TILE
    else:
        query = keys * (scores.depth + mix.columns) * cpu.cycles(float_load=2, float_multiply_add=1, alu=2, branch=1)

    def write(unit: Unit) -> str:
        values = {"weigh": weigh, "tiles": tiles, "tile": _TILE, "most_keys": keys, "is_packed": is_packed}
        return render("products/varying.c.j2", scores=layer.scores, mix=layer.mix, unit=unit, **values)

    return Kernel(
        f"{family.name} attention",
        write,
        lambda _: math.prod(scores.batch) * scores.rows * (query + weigh.cycles),
        code_bytes=400 + sum(function.code_bytes for function in (weigh, *tiles)),
        weight_bytes=0,
        scratch_bytes=4 * keys * ((_TILE if tiles else 1) + is_packed * scores.depth),
        stack_bytes=_FRAME_BYTES + max(function.stack_bytes for function in (weigh, *tiles)),
        requires=family.requires,
    )
