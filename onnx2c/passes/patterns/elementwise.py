"""See a Map as an elementwise function of a tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.nodes import Map, Node
from onnx2c.ir.rewrite import Rewriter
from onnx2c.ir.scalar import Expr, Load, loads
from onnx2c.ir.views import Buffer, View, flatten


def element_of(view: View, position: Sequence[Dim]) -> Expr:
    return algebra.load(view.buffer, flatten(position, view.shape))


def follows(node: Node | None, view: View) -> bool:
    """Whether the node is a Map whose every element reads the same element of `view`, and no other."""
    if not isinstance(node, Map) or not dims.equal(node.result.size, view.size):
        return False
    sites = [site for site in loads(node.body) if site.buffer is view.buffer]
    return sites == [Load(view.buffer, node.offset)]


def read_through(expr: Expr, maps: Mapping[Buffer, Map]) -> Expr:
    """The expression with each load from the result of one of these Maps replaced by what that computes."""
    return Rewriter(buffers=maps, read=lambda buffer, at: read_through(maps[buffer].at_offset(at), maps)).expr(expr)
