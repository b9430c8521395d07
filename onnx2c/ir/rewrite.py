"""Rebuild expressions with indices or loads replaced."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Atom, Dim, Index, Variable
from onnx2c.ir.scalar import Apply, Computed, Const, Expr, Guard, Load, Reduce, Select, Size
from onnx2c.ir.views import Buffer


class Rewriter:
    """Replaces `variables` and `parts`, and turns each load from one of `buffers` into `read(buffer, offset)`."""

    def __init__(
        self,
        variables: Mapping[Variable, Dim] | None = None,
        buffers: Container[Buffer] = (),
        read: Callable[[Buffer, Dim], Expr] = algebra.load,
        parts: Mapping[Expr, Expr] | None = None,
    ) -> None:
        self._variables, self._buffers, self._read = dict(variables or {}), buffers, read
        self._parts = parts or {}
        self._done: dict[Expr, Expr] = {}

    def expr(self, expr: Expr) -> Expr:
        if self._parts:
            expr = self._parts.get(expr, expr)
        elif expr.variables.isdisjoint(self._variables) and not any(b in self._buffers for b in expr.buffers):
            return expr
        return self._rebuilt_once(expr)

    def _rebuilt_once(self, expr: Expr) -> Expr:
        if expr not in self._done:
            self._done[expr] = self._rebuilt(expr)
        return self._done[expr]

    def dim(self, dim: Dim) -> Dim:
        if not dims.is_opaque(dim) and dims.variables(dim).isdisjoint(self._variables):
            return dim
        return dims.rebuild(dim, self._leaf)

    def _leaf(self, atom: Atom) -> Dim:
        if isinstance(atom, Computed):
            return algebra.trusted_index(self.expr(atom.value), *atom.bounds)
        assert isinstance(atom, Variable)
        return self._variables.get(atom, atom)

    def _rebuilt(self, expr: Expr) -> Expr:
        if isinstance(expr, Const):
            return expr
        if isinstance(expr, Size):
            return algebra.lift(self.dim(expr.dim), expr.dtype)
        if isinstance(expr, Load):
            read = self._read if expr.buffer in self._buffers else algebra.load
            return read(expr.buffer, self.dim(expr.offset))
        if isinstance(expr, Apply):
            operands = tuple(map(self.expr, expr.operands))
            if expr.operation == "cast":
                return algebra.cast(operands[0], expr.dtype)
            return algebra.typed(expr.operation, operands, expr.dtype)
        if isinstance(expr, Select):
            if isinstance(condition := self.expr(expr.condition), Const):
                return self.expr(expr.then if condition.value else expr.otherwise)
            return algebra.select(condition, self.expr(expr.then), self.expr(expr.otherwise))
        if isinstance(expr, Guard):
            return algebra.guard(self.expr(expr.condition), self.expr(expr.value), expr.status)
        assert isinstance(expr, Reduce)
        # Fresh indices, so that two copies of one reduction never capture each other's.
        inner = Rewriter(self._variables, self._buffers, self._read, self._parts)
        indices = []
        for index in expr.indices:
            indices.append(Index(inner.dim(index.extent)))
            inner._variables[index] = indices[-1]
        return algebra.reduction(expr.operation, tuple(indices), inner.expr(expr.body))


def substitute(expr: Expr, variables: Mapping[Variable, Dim]) -> Expr:
    return Rewriter(variables).expr(expr)
