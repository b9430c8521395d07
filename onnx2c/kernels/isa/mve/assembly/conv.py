"""Convolutions. Helium's VMLADAVA adds 16 products of int8, or 8 of int16, to a core register.

The input columns under some output pixels are copied to a strip, as [column][row tap][channel]. Each pixel's patch is
then one piece of the strip, and neighbours share most of theirs. A window of one row is read where it lies.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from onnx2c.emit.definitions import FunctionKind
from onnx2c.emit.function import Function, c_function
from onnx2c.emit.instruction import Address
from onnx2c.emit.unit import Unit
from onnx2c.kernels.bands import band_kernel, band_parameters, those_that_fit
from onnx2c.kernels.convolution import ConvShape, FixedConv
from onnx2c.kernels.isa.mve.assembly import multiply
from onnx2c.kernels.isa.mve.code import VECTOR_BYTES, Mve
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.settings import PADDING
from onnx2c.kernels.templates import render
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu
from onnx2c.target.timing import Timing


def kernels(conv: FixedConv, cpu: Cpu) -> Iterator[Kernel]:
    width = conv.shape.row.out_width
    if width == 1:
        variants = [(1, band) for band in sorted({1, min(2, conv.height)} - {0})]
    else:
        runs = {width} if conv.shape.has_patches_in_place else {min(run, width) for run in (2, 8, width)}
        variants = [(run, 1) for run in sorted(runs)]
    return those_that_fit(lambda variant: _kernel(conv, cpu, *variant), variants)


def _kernel(conv: FixedConv, cpu: Cpu, run: int, band: int) -> Kernel:
    """`run` pixels of a row are computed from one strip. A band of two is for rows of one pixel, which pair up."""
    shape, row, timing = conv.shape, conv.shape.row, cpu.timing
    copies, column = not shape.has_patches_in_place, shape.rows.taps * shape.channels
    overlaps = row.dilation == 1 and row.stride <= row.taps
    pixel_step = row.stride * shape.pitch if not copies else row.stride * column if overlaps else shape.depth
    strip = (run - 1) * pixel_step + shape.depth
    # The two routines share their weights, so a lone pixel gets a wider block only where there are no pairs.
    block = 8 if run * band == 1 and shape.filters > 4 else 4
    pair = multiply.function(shape, 2, block, 2 * pixel_step, timing) if run * band > 1 else None
    single = multiply.function(shape, 1, block, 0, timing) if row.out_width % 2 else None
    copy = _copy_function(shape, strip // column, timing) if copies else None
    each_strip = cpu.cycles(alu=20, branch=6) + copies * (cpu.cycles(alu=16, branch=4) + (copy.cycles if copy else 0))

    def body(unit: Unit) -> str:
        values = {"shape": shape, "run": run, "band": band, "overlaps": overlaps, "pixel_step": pixel_step}
        values |= {"unit": unit, "takes_padding": PADDING in shape.settings}
        parameters = [f"const {shape.source}_t *const *rows", "int32_t first", "int32_t columns"]
        parameters.append(f"{shape.source}_t *strip")
        if PADDING in shape.settings:
            parameters.append("int32_t padding")
        fill = copy and unit.function(
            "strip",
            parameters,
            lambda: render("isa/mve/assembly/strip.c.j2", copy=copy.define(unit), **values),
            code_bytes=0,  # they count as its caller's
            kind=FunctionKind.LOCAL,
        )
        names = {"pair": pair and pair.define(unit), "single": single and single.define(unit)}
        return render("isa/mve/assembly/conv.c.j2", strip=fill, **names, **values)

    def cycles(count: int) -> float:
        pairs, singles = divmod(count, 2) if row.out_width == 1 else divmod(row.out_width, 2)
        products = sum(function.cycles * times for function, times in ((pair, pairs), (single, singles)) if function)
        return products + count * math.ceil(row.out_width / run) * each_strip

    parameters, calls = band_parameters(shape.source, shape.scaling.dtype, band), [(pair, 1), (single, 1), (copy, 1)]
    sizes = {"code_bytes": 60 + 120 * copies, "frame_bytes": 48 + 80 * copies}
    return band_kernel(
        f"helium conv {run * band}x{block}",
        conv.layer,
        cpu,
        c_function("conv", parameters, body, cycles=each_strip, calls=calls, **sizes),
        requires=Mve.requires,
        code_key=("helium conv", shape, run, band),
        band=band,
        cycles=cycles,
        weights=multiply.packing(conv, block),
        scratch_bytes=band * strip * shape.source.itemsize * copies,
    )


@lru_cache(maxsize=256)
def _copy_function(shape: ConvShape, expected_columns: int, timing: Timing) -> Function:
    """Copies columns, a dilation apart and none of them padding, to the strip."""
    code = Mve("columns", ["const void *rows", "int32_t offset", "void *strip", "int32_t columns"], timing)
    (rows, offset, strip, columns), size = code.arguments, shape.source.itemsize
    pixel_bytes = shape.channels * size
    before_last, rest = (pixel_bytes - 1) // VECTOR_BYTES, pixel_bytes % VECTOR_BYTES

    def copy(source_step: int, target_step: int, masked: bool = False) -> None:
        with code.advancing(source, source_step, 1) as address:
            vector = code.load_vector(address, 1, 8, masked)
        with code.advancing(target, target_step, 1) as address:
            code.store_vector(vector, address, 1, 8, masked)

    if rest:
        code.keep_lanes(rest, 8)
    with code.repeat(shape.rows.taps):
        source, target = code.operate("add", code.load_word(Address(rows, 0, 4)), offset), code.copy(strip)
        with code.hardware_loop(columns, expected_columns):
            for count, trips in groups_of(4, before_last):
                with code.repeat(trips):
                    for _ in range(count):
                        copy(VECTOR_BYTES, VECTOR_BYTES)
            done = before_last * VECTOR_BYTES
            copy(shape.row.dilation * shape.pitch * size - done, shape.rows.taps * pixel_bytes - done, bool(rest))
        code.add(strip, pixel_bytes)
    return code.finish()
