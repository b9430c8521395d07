"""The loops of a Map as C, in the shape that `onnx2c.kernels.maps` gave them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.codegen.statements import sizes
from onnx2c.codegen.statements.body import Body
from onnx2c.codegen.statements.vectors import write_vector_loop
from onnx2c.ir.scalar import operands_of
from onnx2c.kernels.maps.loops import CountedLoop, Group, Move, Statement, arranged, vector_loops
from onnx2c.kernels.maps.nest import Nest
from onnx2c.kernels.maps.reductions import sharing_loops
from onnx2c.target.cpu import Cpu


def write_nest(body: Body, nest: Nest, cpu: Cpu, elements: int) -> None:
    """`elements` is the size of the whole Map, of which the nest may be a row."""
    statements = arranged(nest, cpu, elements)
    requires = max((loop.dialect.requires for loop in vector_loops(statements)), key=len, default="")
    if not requires:
        _write(body, statements)
        return
    plain = arranged(nest, cpu, elements, in_vectors=False)

    def lines(chosen: Sequence[Statement]) -> list[str]:
        with body.apart() as found:
            _write(body, chosen)
        return found

    body.lines.extend(body.unit.alternatives(requires, lambda: lines(statements), lambda: lines(plain)))


def _write(body: Body, statements: Sequence[Statement]) -> None:
    for statement in statements:
        if isinstance(statement, CountedLoop):
            with body.loops([statement.variable]):
                _write(body, statement.body)
        elif isinstance(statement, Group):
            _write_group(body, statement)
        elif isinstance(statement, Move):
            offset, source, length = statement
            ends = body.address(None, offset), body.address(source.buffer, source.offset)
            body.unit.declare_code(sizes.MOVE)
            size = body.dim(length * source.dtype.itemsize)
            body.lines.append(f"{body.unit.helper('move')}({', '.join(ends)}, {size});")
        else:
            write_vector_loop(body, statement)


def _write_group(body: Body, group: Group) -> None:
    values = [store.value for store in group.stores]
    if len(values) == 1:
        body.prepare(*values)
        body.reduce_together(sharing_loops(values))
        body.store(*group.stores[0])
        return
    with body.in_runs():
        body.reduce_together(sharing_loops(values))
        # A QuantizeLinear branches, so its results would wait in registers for no gain.
        body.compute_now([(operands_of(value, "quantize") or (value,))[0] for value in values])
        for offset, value in group.stores:
            body.store(offset, value)
            if value.dtype.itemsize == 1:
                body.lines[-1] += " ONNX2C_APART"
