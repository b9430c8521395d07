"""A vector loop as data: the steps that `helium` makes of an expression, to be priced and printed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from onnx2c.ir.dims import Dim, Index
from onnx2c.ir.scalar import Expr, Reduce
from onnx2c.ir.views import Buffer


class ElementAddress(NamedTuple):
    buffer: Buffer | None  # None for the result
    offset: Dim


class Helper(NamedTuple):
    name: str


@dataclass(frozen=True, eq=False)
class Step:
    """A vector as C. `{0}` is its first operand. In a partial vector, `{z}`, `{p}` and `{mask}` add a predicate."""

    c_type: str
    template: str
    operands: tuple[Operand, ...]
    instructions: int = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Total(Step):
    """A reduction. `start` is its first value, and `template` adds a term to `{total}`."""

    reduction: Reduce
    start: Step
    hoisted: Sequence[Step]  # those that are the same for every term, and come before its loop


Operand: TypeAlias = "Step | Expr | Dim | ElementAddress | Helper"  # an Expr or a Dim is the same in every lane


class VectorLoop(NamedTuple):
    variable: Index
    lanes: int
    values: Sequence[Step]
    stores: Sequence[Step]
    requires: str  # a preprocessor condition


def steps_of(roots: Sequence[Operand]) -> list[Step]:
    """Each once, after its operands."""
    found: dict[Step, None] = {}

    def visit(operand: Operand) -> None:
        if isinstance(operand, Step) and operand not in found:
            for inner in operand.operands:
                visit(inner)
            found[operand] = None

    for root in roots:
        visit(root)
    return list(found)
