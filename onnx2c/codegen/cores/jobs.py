"""A function that has a half for each core, behind one that looks like any other to its caller."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx2c.codegen.functions import Callee, define, function_hint, staged_body
from onnx2c.codegen.statements.body import Body
from onnx2c.codegen.statements.nests import write_nest
from onnx2c.codegen.unit import TranslationUnit
from onnx2c.emit.definitions import FILE_POINTER, CFunction, FunctionKind
from onnx2c.ir import dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.nodes import Map
from onnx2c.kernels.maps.nest import Nest
from onnx2c.planner.plan import Staging
from onnx2c.target.cpu import Cpu

# Bytes of code.
_FRAME_BYTES = 20
_FIELD_BYTES = 4


def define_job(
    unit: TranslationUnit, hint: str, body: Body, more: Mapping[str, str], *, is_disjoint: bool = False
) -> Callee:
    """As `define`, for a body that does the half of `core`. `more` has the declaration of each further parameter."""
    with unit.collecting() as caller_uses:
        with unit.collecting() as job_uses:
            half = define(unit, f"{hint}_half", body, [*more.values(), "int core"], is_disjoint=is_disjoint)
            names = [*body.pointers.values(), *map(unit.symbol, half.symbols), *more]
            parameters = half.function.parameters[:-1]
            fields = dict(zip(names, parameters, strict=True))
            if half.function.reads_file:
                fields[FILE_POINTER] = f"const uint8_t *{FILE_POINTER}"
            declarations = [f"{declaration};" for declaration in fields.values()]
            record = unit.struct("job_arguments", declarations)
        lines = [f"const {record} *const given = (const {record} *)data;"]
        if half.function.reads_file:
            lines.append(f"{fields[FILE_POINTER]} = given->{FILE_POINTER};")
        lines.append(f"{half.function.call(*(f'given->{name}' for name in names), 'core')};")
        job_uses.code_bytes = caller_uses.code_bytes = _FRAME_BYTES + _FIELD_BYTES * len(fields)
        job = unit.define(f"{hint}_job", CFunction(["void *data", "int core"], lines, FunctionKind.JOB, uses=job_uses))
        lines = [
            f"{unit.struct('job_arguments', declarations)} given = {{{', '.join(fields)}}};",
            f"{unit.prefix}_run_on_cores({job.name}, &given);",
        ]
    unit.uses.symbols |= dict.fromkeys(half.symbols)
    return replace(half, function=unit.define(hint, CFunction(parameters, lines, uses=caller_uses)))


def by_core(first: Sequence[str], second: Sequence[str]) -> list[str]:
    return ["if (core == 0) {", *(f"    {x}" for x in first), "} else {", *(f"    {x}" for x in second), "}"]


def split_map_function(
    unit: TranslationUnit, node: Map, cut: Dim, cpu: Cpu, staging: Staging | None, *, is_disjoint: bool
) -> Callee:
    """Each half has loops of its own, with bounds that are known, so that it is unrolled as the whole would be."""
    nest = Nest.of(node).merged()
    with staged_body(unit, node.result.buffer, staging) as body:
        halves = []
        for start, end in (0, cut), (cut, nest.indices[0].extent):
            with body.apart() as lines:
                write_nest(body, nest.between(start, end), cpu, dims.upper(node.result.size))
            halves.append(lines)
        body.lines.extend(by_core(*halves))
    return define_job(unit, function_hint(node.origin), body, {}, is_disjoint=is_disjoint)
