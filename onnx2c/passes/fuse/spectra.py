"""Let a Spectrum give each bin's power, where nothing else is read of it. The complex spectrogram then never exists."""

from __future__ import annotations

import dataclasses

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.layers import Spectrum
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.rewrite import Rewriter, substitute
from onnx2c.ir.scalar import Expr, Load, Reduce, operands_of
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import Buffer, new_view


def fold_powers(graph: Graph) -> Graph:
    uses = Uses(graph)
    changed: dict[Node, Node] = {}
    for layer in graph.nodes:
        if not isinstance(layer, Spectrum) or layer.is_power or layer.result.buffer in uses.results:
            continue
        bins, readers = layer.result.buffer, uses.readers(layer.result.buffer)
        powers = new_view(layer.result.dtype, [*layer.result.shape[:3], layer.out_channels // 2])
        rewriter = _Powers(bins, powers.buffer)
        maps = {
            reader: dataclasses.replace(node, body=rewriter.expr(node.body))
            for reader in readers
            if isinstance(node := changed.get(reader, reader), Map)
        }
        if len(maps) == len(readers) and not any(bins in node.body.buffers for node in maps.values()):
            changed.update({layer: dataclasses.replace(layer, result=powers, is_power=True), **maps})
    return Graph(tuple(changed.get(node, node) for node in graph.nodes), graph.results)


class _Powers(Rewriter):
    """Turns each `re**2 + im**2` of `bins` into a load from `powers`."""

    def __init__(self, bins: Buffer, powers: Buffer) -> None:
        super().__init__(buffers={bins})
        self._bins, self._powers = bins, powers

    def expr(self, expr: Expr) -> Expr:
        if (at := self._bin_of(expr)) is not None:
            return algebra.load(self._powers, at)
        # PyTorch writes a power as the square of a magnitude.
        if (magnitude := _base(expr)) is not None and (power := operands_of(magnitude, "sqrt")):
            return super().expr(expr) if self._bin_of(power[0]) is None else self.expr(power[0])
        if isinstance(expr, Reduce):
            return algebra.reduction(expr.operation, expr.indices, self.expr(expr.body))
        return super().expr(expr)

    def _bin_of(self, expr: Expr) -> Dim | None:
        offsets = [
            part.offset for part in map(_base, _terms(expr)) if isinstance(part, Load) and part.buffer is self._bins
        ]
        for real, imaginary in (offsets, offsets[::-1]) if len(offsets) == 2 else ():
            if real % 2 == 0 and imaginary - real == 1 and not dims.is_opaque(real):
                return real // 2
        return None


def _terms(expr: Expr) -> tuple[Expr, ...]:
    """The terms of a sum of two."""
    if isinstance(expr, Reduce) and expr.operation == "add" and [index.extent for index in expr.indices] == [2]:
        return tuple(substitute(expr.body, {expr.indices[0]: part}) for part in (0, 1))
    return operands_of(expr, "add")


def _base(expr: Expr) -> Expr | None:
    """What the expression is the square of."""
    factors = operands_of(expr, "mul")
    if not factors or factors[0] is not factors[1]:
        return None
    base = factors[0]
    while negated := operands_of(base, "neg"):
        base = negated[0]
    return base
