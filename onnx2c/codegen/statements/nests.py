"""The loops of a Map as C, in the shape that `onnx2c.kernels.maps` gave them."""

from __future__ import annotations

from collections.abc import Sequence

from onnx2c.codegen.statements import sizes
from onnx2c.codegen.statements.body import Body
from onnx2c.codegen.statements.vectors import write_vector_loop
from onnx2c.ir import dims
from onnx2c.ir.scalar import Load, operands_of
from onnx2c.kernels.maps.calls import SumCall
from onnx2c.kernels.maps.loops import CountedLoop, Group, Move, Statement, arranged, statements_of
from onnx2c.kernels.maps.nest import Nest
from onnx2c.kernels.maps.reductions import sharing_loops
from onnx2c.kernels.maps.steps import VectorLoop
from onnx2c.target.cpu import Cpu


def write_nest(body: Body, nest: Nest, cpu: Cpu, elements: int) -> None:
    """`elements` is the size of the whole Map, of which the nest may be a row."""
    statements = arranged(nest, cpu, elements)
    of_vectors = max((loop.dialect.requires for loop in statements_of(VectorLoop, statements)), key=len, default="")
    of_assembly = next((call.requires for call in statements_of(SumCall, statements)), "")
    requires = " && ".join(filter(None, [of_assembly, of_vectors]))
    if not requires:
        _write(body, statements)
        return
    plain = arranged(nest, cpu, elements, is_tuned=False)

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
        elif isinstance(statement, SumCall):
            _write_call(body, statement)
        else:
            write_vector_loop(body, statement)


def _write_call(body: Body, call: SumCall) -> None:
    out = body.address(None, call.offset)
    sources = [body.address(source.buffer, source.offset) for source in call.sources]
    if call.channel is None:
        _write_one_call(body, call, [out, *sources])
        return
    size = call.run.count * dims.upper(call.channel.extent)
    out, source = body.declared("int8_t *const", out), body.declared("const int8_t *", sources[0])
    body.unit.declare_code(sizes.MOVE + 2 * sizes.BRANCH)
    body.lines.extend(
        [
            f"if ((uintptr_t){source} > (uintptr_t){out} && (uintptr_t){source} - (uintptr_t){out} < {size}) {{",
            f"    {body.unit.helper('move')}({out}, {source}, {size});",
            f"    {source} = {out};",
            "}",
        ]
    )
    with body.loops([call.channel], step=call.lanes):
        _write_one_call(body, call, [f"{pointer} + {body.dim(call.channel)}" for pointer in (out, source)])


def _write_one_call(body: Body, call: SumCall, pointers: Sequence[str]) -> None:
    arguments = list(pointers)
    for place, number in enumerate(call.numbers):
        if place in call.run.tables:
            assert isinstance(number, Load)
            arguments.append(body.address(number.buffer, number.offset))
        else:
            body.prepare(number)
            arguments.append(body.value(number))
    body.unit.declare_code(sizes.BRANCH + sizes.ARGUMENT * len(arguments))
    body.lines.append(f"{call.function.define(body.unit).call(*arguments)};")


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
