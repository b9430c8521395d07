"""Plain convolutions and dense layers.

The input columns under some output pixels are copied to a strip, as [column][row tap][channel]. Each pixel's patch is
then one piece of the strip, and neighbours share most of theirs. A window of one row is read where it lies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from onnx2c.ir.dims import upper
from onnx2c.kernels.geometry import FixedConv, groups_of
from onnx2c.kernels.helium import multiply
from onnx2c.kernels.helium.vectors import CYCLES_PER_INSTRUCTION, REQUIRES, VECTOR_BYTES, VectorRoutine
from onnx2c.kernels.kernel import Kernel, Unit
from onnx2c.kernels.templates import render

_INSTRUCTIONS_PER_STRIP = 60  # of C and of calls


def kernels(conv: FixedConv) -> Iterator[Kernel]:
    if conv.out_width == 1:
        for band in sorted({1, min(2, upper(conv.layer.result.shape[1]))} - {0}):
            yield _kernel(conv, run=1, band=band)
    elif _reads_in_place(conv):
        yield _kernel(conv, run=conv.out_width, band=1)
    else:
        for run in sorted({min(run, conv.out_width) for run in (2, 8, conv.out_width)}):
            yield _kernel(conv, run, band=1)


def _reads_in_place(conv: FixedConv) -> bool:
    layer = conv.layer
    return layer.rows.taps == 1 and layer.columns.dilation == 1 and not conv.is_padded


def _kernel(conv: FixedConv, run: int, band: int) -> Kernel:
    """`run` pixels of a row are computed from one strip. A band of two is for rows of one pixel, which pair up."""
    layer, columns = conv.layer, conv.layer.columns
    column_bytes = layer.rows.taps * layer.channels
    copies = not _reads_in_place(conv)
    overlaps = not copies or (columns.dilation == 1 and columns.stride <= columns.taps)
    pixel_step = columns.stride * column_bytes if overlaps else conv.depth
    strip_bytes = (run - 1) * pixel_step + conv.depth

    pair = multiply.routine(conv, 2, 2 * pixel_step) if run * band > 1 else None
    single = multiply.routine(conv, 1, 0) if conv.out_width % 2 else None
    copy = _copy_routine(conv, strip_bytes // column_bytes) if copies else None
    routines = [code for code in (pair, single, copy) if code]

    def write(unit: Unit) -> str:
        shape = {"conv": conv, "layer": layer, "run": run, "overlaps": overlaps}
        strip = render("helium/strip.c.j2", copy=copy.define(unit), **shape) if copy else None
        return render(
            "helium/conv.c.j2",
            strip=strip and unit.function("strip", strip),
            pair=pair and pair.define(unit),
            single=single and single.define(unit),
            stream=unit.constant("weights", multiply.pack(conv)),
            pixel_step=pixel_step,
            **shape,
        )

    def cycles(count: int) -> float:
        pairs, singles = divmod(count, 2) if conv.out_width == 1 else (count * n for n in divmod(conv.out_width, 2))
        strips = count * math.ceil(conv.out_width / run)
        calls = ((pair, pairs), (single, singles), (copy, strips))
        executed = sum(code.executed * times for code, times in calls if code)
        return (executed + strips * _INSTRUCTIONS_PER_STRIP) * CYCLES_PER_INSTRUCTION

    return Kernel(
        name=f"helium conv, {run * band} pixel{'s' * (run * band > 1)}",
        write=write,
        cycles=cycles,
        code_bytes=sum(code.code_bytes + 80 for code in routines),
        weight_bytes=conv.weight_bytes,
        band=band,
        scratch_bytes=band * strip_bytes * copies,
        stack_bytes=max(code.stack_bytes for code in routines) + 160,
        requires=REQUIRES,
    )


def _copy_routine(conv: FixedConv, expected_columns: int) -> VectorRoutine:
    """Copies columns, a dilation apart and none of them padding, to the strip."""
    code = VectorRoutine("columns", "const int8_t *const *rows, int32_t offset, int8_t *strip, int32_t columns")
    rows, offset, strip, columns, source, target, taps_left, spare = (f"r{number}" for number in range(8))
    layer = conv.layer
    whole, rest = divmod(layer.channels, VECTOR_BYTES)
    source_step = layer.columns.dilation * layer.channels - whole * VECTOR_BYTES
    target_step = layer.rows.taps * layer.channels - whole * VECTOR_BYTES

    def copy(source_step: int, target_step: int, masked: bool = False) -> None:
        code.advancing("vldrb.u8 q0", source, source_step, masked)
        code.advancing("vstrb.8 q0", target, target_step, masked)

    if rest:
        code.keep_lanes(rest, 8, spare)
    with code.repeat(layer.rows.taps, taps_left):
        code(f"ldr {source}, [{rows}], #4", f"add {source}, {offset}", f"mov {target}, {strip}")
        with code.hardware_loop(columns, expected_columns):
            for size, trips in groups_of(4, whole if rest else whole - 1):
                with code.repeat(trips, spare):
                    for _ in range(size):
                        copy(VECTOR_BYTES, VECTOR_BYTES)
            if rest:
                copy(source_step, target_step, masked=True)
            else:
                copy(source_step + VECTOR_BYTES, target_step + VECTOR_BYTES)
        code.add(strip, layer.channels)
    return code
