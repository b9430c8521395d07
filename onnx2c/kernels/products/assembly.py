"""Bands of a product in assembly. One loop nest runs over tiles of columns, and each instruction set fills it in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from onnx2c.emit.function import c_function
from onnx2c.emit.instruction import Address, Register, Value
from onnx2c.emit.unit import Unit
from onnx2c.ir.dtypes import INT8, INT16, INT32
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa import fpu
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.isa.scalar import Pointer, Scalar
from onnx2c.kernels.products.multiplier import Family, Multiplier, Packing, parameters
from onnx2c.kernels.scaling import Scaling
from onnx2c.kernels.settings import MULTIPLIER, Settings
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu

_Code = TypeVar("_Code", bound=Scalar)


class Count(NamedTuple):
    """The terms of a sum after its first, where only the run knows them. There is at least one, and just one tile."""

    register: Register
    most: int


def routine(isa: type[_Code], product: Product[int], cpu: Cpu, varies: bool) -> tuple[_Code, int | Count]:
    """And the terms of its sums. If those vary, their number takes the place of `work`."""
    code = isa("multiply", [*parameters(product)[:3], "int32_t depth"] if varies else parameters(product), cpu.timing)
    return code, Count(code.operate("sub", code.arguments[3], 1), product.depth - 1) if varies else product.depth


class Lines:
    """The rows or the columns of a tile, `apart` bytes from each other. They share a pointer if it reaches them all."""

    def __init__(self, code: Scalar, base: Register, count: int, apart: int, reach: range, step: int = 0) -> None:
        """`step` is the bytes from one term of a sum to the next."""
        self.apart, self.step, self._reach = apart, step, reach
        own = count if abs(apart) * (count - 1) > reach.stop // 2 else 1
        self.pointers = [
            Pointer(code, base),
            *(Pointer(code, code.operate("add", base, n * apart)) for n in range(1, own)),
        ]

    def __getitem__(self, line: int) -> Address:
        if len(self.pointers) > 1:
            return self.pointers[line].at(0, self._reach)
        return self.pointers[0].at(line * self.apart, self._reach)

    def advance(self, distance: int) -> None:
        """It takes no instruction until a line is out of reach, or a loop ends."""
        for pointer in self.pointers:
            pointer.moved -= distance


@contextmanager
def _repeat(code: Scalar, trips: int | Count, moving: Sequence[Lines]) -> Iterator[None]:
    starts = [(pointer, pointer.moved) for lines in moving for pointer in lines.pointers if trips != 1]
    with code.repeat(trips, code.slot()) if isinstance(trips, int) else code.loop(trips.most) as again:
        yield
        for pointer, start in starts:
            pointer.move_to(start)
        if isinstance(trips, Count):
            code.count(trips.register, -1, str(again))


def each_tile(
    code: Scalar,
    lines: tuple[Lines, Lines, Lines],
    columns: Sequence[tuple[int, int]],
    terms: int | Count,
    unroll: int,
    add_term: Callable[[int, bool], None],
    finish: Callable[[int], None],
) -> None:
    """`columns` are the widths of tiles, each with their number. `add_term` gets the width, and if it is the first."""
    left, right, out = lines
    if isinstance(terms, Count):
        ((width, _),) = columns
        for is_first in True, False:
            with nullcontext() if is_first else _repeat(code, terms, [left, right]):
                add_term(width, is_first)
                left.advance(left.step)
                right.advance(right.step)
        finish(width)
        return
    for width, tiles in columns:
        with _repeat(code, tiles, lines):
            for group, (count, trips) in enumerate([(1, 1), *groups_of(unroll, terms - 1)]):
                with _repeat(code, trips, [left, right]):
                    for _ in range(count):
                        add_term(width, group == 0)
                        left.advance(left.step)
                        right.advance(right.step)
            finish(width)
            left.advance(-terms * left.step)
            right.advance(width * right.apart - terms * right.step)
            out.advance(width * out.apart)


def _dsp(product: Product[int], cpu: Cpu) -> Multiplier:
    """Both factors are widened to int16, less their zero points."""
    band, rule, (left_zero, right_zero) = DSP.band, product.requantization, product.zero_points
    assert rule
    rows = Packing(band, product.left.row_step, product.depth, product.left.column_step, INT16, 2, left_zero)
    columns = Packing(
        product.columns, product.right.column_step, product.depth, product.right.row_step, INT16, 2, right_zero
    )
    settings = Settings.of_rule(product, rule, {MULTIPLIER: product.parameter(rule.multipliers[0])})
    pointers = ["const void *left", "const void *right", "int8_t *out"]
    code = Dsp("multiply", [*pointers, "const void *weights"] if settings.loaded else pointers, cpu.timing)
    scaling, multiplier = Scaling(INT8, -128, 127).under(rule, settings), settings[MULTIPLIER]
    code.keep_settings(code.arguments[-1], settings.loaded)
    code.keep_on_stack(multiplier)
    code.keep_on_stack(scaling.rounding)
    reach, apart = code.reach(INT32, is_load=True), 2 * rows.padded
    tile = 3 if 2 * apart <= reach.stop // 2 else 2  # a pointer for each line takes the registers of a column
    left, right = (Lines(code, code.arguments[n], count, apart, reach, 4) for n, count in enumerate((band, tile)))
    out = Lines(code, code.arguments[2], 1, 1, reach)
    sums: dict[tuple[int, int], Value] = {}

    def add_term(width: int, is_first: bool) -> None:
        pairs = [code.load_word(left[row]) for row in range(band)]
        for column in range(width):
            other = code.load_word(right[column])
            for row, pair in enumerate(pairs):
                if is_first:
                    sums[row, column] = code.compute("smuad", pair, other)
                else:
                    code("smlad", sums[row, column], pair, other, sums[row, column])

    def finish(width: int) -> None:
        for row in range(band):
            for column in range(width):
                level = code.requantize(sums[row, column], [code.shared_constant(multiplier)], scaling)
                code.store(INT8, level, out[row * product.out.row_step + column])

    each_tile(code, (left, right, out), groups_of(tile, product.columns), rows.padded // 2, 8, add_term, finish)
    widen, tiles = rows.function(cpu), code.finish()

    def body(unit: Unit) -> str:
        words = np.array(settings.words, INT32)
        more = f", {unit.weights('settings', words, product)} + {len(words)}" if words.size else ""
        return f"{widen.define(unit).call('left', 'work')};\n{tiles.define(unit)}(work, right, out{more});"

    calls = [(widen, 1), (tiles, 1)]
    multiply = c_function("band", parameters(product), body, code_bytes=32, frame_bytes=24, cycles=16, calls=calls)
    return Multiplier(multiply, columns.function(cpu), columns.size, rows.size)


def _fpu(product: Product[int], cpu: Cpu, varies: bool = False) -> Multiplier:
    """It reads both factors where they lie."""
    band, tile, (code, depth) = FPU.band, 4, routine(fpu.Fpu, product, cpu, varies)
    left = Lines(code, code.arguments[0], band, 4 * product.left.row_step, fpu.REACH, 4 * product.left.column_step)
    right = Lines(code, code.arguments[1], tile, 4 * product.right.column_step, fpu.REACH, 4 * product.right.row_step)
    out = Lines(code, code.arguments[2], 1, 4, fpu.REACH)
    rows, columns, scale = fpu.singles(2, band), fpu.singles(2 + band, tile), f"s{2 + band + tile}"
    sums = [fpu.singles(3 + band + tile * (1 + row), tile) for row in range(band)]
    if product.scale != 1:
        code("vmov", scale, code.constant(fpu.float_bits(product.scale)))

    def add_term(width: int, is_first: bool) -> None:
        for lines, registers in (right, columns[:width]), (left, rows):
            for line, register in enumerate(registers):
                code("vldr", register, lines[line])
        terms = [(sums[row][column], rows[row], columns[column]) for row in range(band) for column in range(width)]
        for term in terms * is_first:
            code("vmul.f32", *term)
        code.add_products([] if is_first else terms)

    def finish(width: int) -> None:
        for row in range(band):
            for column, total in enumerate(sums[row][:width]):
                if product.scale != 1:
                    code("vmul.f32", total, total, scale)
                code("vstr", total, out[row * product.out.row_step + column])

    each_tile(code, (left, right, out), groups_of(tile, product.columns), depth, 3, add_term, finish)
    return Multiplier(code.finish())


DSP = Family(Dsp.name, Dsp.requires, 2, _dsp)
FPU = Family(fpu.Fpu.name, fpu.Fpu.requires, 4, _fpu, partial(_fpu, varies=True))
