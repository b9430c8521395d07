"""The loop nest of a product in assembly. It runs over tiles of columns, and each instruction set fills it in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from onnx2c.emit.function import Function, c_function
from onnx2c.emit.instruction import Address, Register
from onnx2c.ir.c_types import value_type
from onnx2c.ir.dtypes import INT32, DType
from onnx2c.ir.layers.products import Product
from onnx2c.kernels.isa.scalar import Pointer, Scalar
from onnx2c.kernels.products.multiplier import Form, parameters
from onnx2c.kernels.templates import render
from onnx2c.kernels.tiling import groups_of
from onnx2c.target.cpu import Cpu

_Code = TypeVar("_Code", bound=Scalar)


class Count(NamedTuple):
    """The trips of a loop, where only the run knows them."""

    register: Register
    most: int


def routine(isa: type[_Code], product: Product[int], cpu: Cpu, form: Form) -> _Code:
    """Where a size varies, the trips of its loop take the place of `work`."""
    pointers = parameters(product, form)[:4]
    return isa("multiply", [*pointers[:3], "int32_t trips"] if form.varying else pointers, cpu.timing)


def loops_of(
    form: Form, trips: Register, tile: int, columns: int, terms: int, unroll: int = 1
) -> tuple[Sequence[tuple[int, int | Count]], int | Count]:
    """The arguments of `each_tile`. With a varying depth there is one tile, whose loop follows its first term."""
    if form.varies_in_depth:
        return [(tile, 1)], Count(trips, max(-(-(terms - 1) // unroll), 1))
    return [(tile, Count(trips, -(-columns // tile)))] if form.varies_in_columns else groups_of(tile, columns), terms


def column_runs(tile: int, columns: int) -> list[tuple[int, int, int]]:
    """The first column, the end and the width of the tiles, for the whole tiles and for the rest."""
    whole = columns - columns % tile
    return [run for run in ((0, whole, tile), (whole, columns, columns - whole)) if run[0] < run[1]]


class FloatTiles(NamedTuple):
    """Routines for a product of floats, by the width of their tiles, and the C that calls them where a size varies."""

    of_width: Callable[[int], Function]
    tile: int
    right: DType
    column_step: int
    rest: Function | None = None  # for the columns after the last whole tile, unless a tile may overrun them

    def function(self, product: Product[int], form: Form) -> Function:
        if not form.varying:
            return self.of_width(self.tile)
        runs = column_runs(self.tile, product.columns) if form.varies_in_depth else [(0, self.tile, self.tile)]
        routines = [(self.of_width(width), first, end, width) for first, end, width in runs]
        values = {"routines": routines, "form": form, "R": value_type(self.right), **self._asdict()}
        return c_function(
            "band",
            parameters(product, form),
            lambda unit: render("products/tiles.c.j2", unit=unit, **values),
            code_bytes=80,
            frame_bytes=48,
            cycles=30,
            calls=[*((each, (end - first) // width) for each, first, end, width in routines), (self.rest, 0)],
        )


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
def _repeat(code: Scalar, trips: int | Count, moving: Sequence[Lines], *, is_crowded: bool = True) -> Iterator[None]:
    """The body runs at least once. In a crowded loop, the counter waits on the stack."""
    starts = [(pointer, pointer.moved) for lines in moving for pointer in lines.pointers if trips != 1]
    slot = code.slot() if is_crowded else None
    if isinstance(trips, Count) and slot:
        code.store(INT32, trips.register, slot)
    with code.repeat(trips, slot) if isinstance(trips, int) else code.loop(trips.most) as again:
        yield
        for pointer, start in starts:
            pointer.move_to(start)
        if isinstance(trips, Count):
            code.count(code.load_word(slot) if slot else trips.register, -1, str(again), slot)


def each_tile(
    code: Scalar,
    lines: tuple[Lines, Lines, Lines],
    columns: Sequence[tuple[int, int | Count]],
    terms: int | Count,
    unroll: int,
    add_term: Callable[[int, bool], None],
    finish: Callable[[int], None],
) -> None:
    """`columns` are the widths of tiles, each with their number. `add_term` gets the width, and if it is the first."""
    left, right, out = lines

    def add_terms(count: int, width: int, is_first: bool) -> None:
        for _ in range(count):
            add_term(width, is_first)
            left.advance(left.step)
            right.advance(right.step)

    if isinstance(terms, Count):
        ((width, _),) = columns
        add_terms(1, width, True)
        code("cmp", terms.register, 0)
        with code.skipped("beq", share=0), _repeat(code, terms, [left, right], is_crowded=False):
            add_terms(unroll, width, False)
        finish(width)
        return
    for width, tiles in columns:
        with _repeat(code, tiles, lines):
            for group, (count, trips) in enumerate([(1, 1), *groups_of(unroll, terms - 1)]):
                with _repeat(code, trips, [left, right]):
                    add_terms(count, width, group == 0)
            finish(width)
            left.advance(-terms * left.step)
            right.advance(width * right.apart - terms * right.step)
            out.advance(width * out.apart)
