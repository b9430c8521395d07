"""The steps of a whole run, with what `--state` and `--external` add at its ends."""

from __future__ import annotations

from dataclasses import replace

from onnx2c.errors import CompileError, quoted
from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim, Symbol
from onnx2c.ir.nodes import Check, Graph, Origin
from onnx2c.ir.program import Program
from onnx2c.ir.scalar import Const, Status
from onnx2c.ir.state import StateStorage
from onnx2c.ir.views import View, new_view
from onnx2c.options import Options
from onnx2c.planner.lowering import Lowering
from onnx2c.planner.plan import Boundary, Carry, Compute, Copy, Step, buffer_written
from onnx2c.planner.state.commits import Commit, first_safe_step, with_commits
from onnx2c.planner.state.delay_lines import DelayLines
from onnx2c.planner.state.in_place import updated_in_place


def lower_program(program: Program, options: Options) -> tuple[Boundary, list[Step]]:
    for name in options.external:
        _check_external(name, program)
    input_names, shown = [port.name for port in program.inputs], program.shown_outputs
    external_inputs = tuple(k for k, name in enumerate(input_names) if name in options.external)
    external_outputs = tuple(k for k, name in enumerate(program.output_names) if name in options.external)
    # A failed read ends a run at any layer, as a caller may abandon a stepped one.
    is_stepped = options.step is not None or options.read_weights

    lines = DelayLines(program.graph)
    steps = _lowered(program, lines.graph, is_stepped=is_stepped)
    outputs, copies = _own_outputs(program, external_outputs)
    steps += copies

    carries = []
    sizes: dict[Symbol, Dim] = {}
    for state in program.states:
        if state.storage is StateStorage.TENSOR:
            output = program.output_names.index(state.output)
            carries.append(Carry(state, input_names.index(state.input), output, outputs[output]))
            steps += _check_carry(program, carries[-1], sizes)
    for number, carry in enumerate(carries):
        stored, fresh = program.inputs[carry.input].view.buffer, carry.fresh.buffer
        lasting = {view.buffer for k, view in enumerate(outputs) if k < shown or k != carry.output}
        lasting |= {version for other in carries for version in other.versions}
        lasting |= {view.buffer for view in lines.graph.results[len(outputs) :]}
        if found := updated_in_place(steps, stored, fresh, lasting, is_stepped=is_stepped):
            steps, carries[number] = found[0], replace(carry, versions=found[1])
    steps = lines.completed(steps, is_stepped=is_stepped)
    commits = [_commit(program, carry) for carry in carries if not carry.is_in_place]
    steps = with_commits(steps, commits, is_stepped=is_stepped)

    rings = tuple(lines.rings.values())
    has_state = bool(carries or rings or program.hop)
    ports = tuple(outputs[:shown]), external_inputs, external_outputs
    return Boundary(*ports, tuple(carries), sizes | lines.heads, rings, has_state), steps


def _lowered(program: Program, graph: Graph, *, is_stepped: bool) -> list[Step]:
    """If the outputs that only the state needs can leave the arena at once, the steps are ordered to gain from that."""
    hidden = program.graph.results[program.shown_outputs :]
    if hidden:
        lasting = tuple(view for view in graph.results if view not in hidden)
        steps = list(Lowering(program.string_bytes).steps(Graph(graph.nodes, lasting)))
        unsafe = steps[: first_safe_step(steps, is_stepped=is_stepped)]
        if {view.buffer for view in hidden}.isdisjoint(map(buffer_written, unsafe)):
            return steps
    return list(Lowering(program.string_bytes).steps(graph))


def _own_outputs(program: Program, external: tuple[int, ...]) -> tuple[list[View], list[Step]]:
    """An output needs a buffer of its own if it is an input or a constant, or would have to be in two places."""
    outputs, copies = list(program.graph.results), list[Step]()
    given = {port.view.buffer for port in program.inputs}
    for k, view in enumerate(outputs):
        is_shared = k in external and sum(other.buffer is view.buffer for other in outputs) > 1
        is_larger = k in external and dims.upper(view.buffer.size) > dims.upper(view.size)
        if view.buffer.data is not None or view.buffer in given or is_shared or is_larger:
            outputs[k] = new_view(view.dtype, view.shape, program.output_names[k])
            copies.append(Copy(view, outputs[k].buffer, Origin("Identity", program.output_names[k])))
    return outputs, copies


def _commit(program: Program, carry: Carry) -> Commit:
    stored = program.inputs[carry.input].view.buffer
    return Commit(stored, carry.fresh.buffer, [Copy(carry.fresh, stored, Origin("State", carry.state.input))])


def _check_external(name: str, program: Program) -> None:
    if any(name == state.input for state in program.states):
        raise CompileError(f"the input {quoted(name)} cannot be both --state and --external. Keep one.")
    ports = [*(port.name for port in program.given_inputs), *program.output_names[: program.shown_outputs]]
    if name in ports:
        return
    if any(name == state.output and not state.is_variable for state in program.states):
        raise CompileError(
            f"--external names {quoted(name)}, which only --state reads. Drop it from --external, or name it and "
            "the other outputs with --only-output."
        )
    known = ", ".join(map(quoted, ports)) or "none"
    raise CompileError(f"--external names {quoted(name)}, which is no input or output of the model. It has: {known}.")


def _check_carry(program: Program, carry: Carry, sizes: dict[Symbol, Dim]) -> list[Step]:
    """Adds to `sizes` the dimensions that change from run to run, and checks that the others do not."""
    port, output = program.inputs[carry.input], carry.fresh
    mismatch = CompileError(
        f"--state cannot carry {quoted(program.output_names[carry.output])}, {output.describe()}, into "
        f"{quoted(port.name)}, {port.view.describe()}. Pair them by type and shape, and give a growing "
        "dimension a range with --dim."
    )
    if output.dtype != port.view.dtype or output.rank != port.view.rank:
        raise mismatch
    checks: list[Step] = []
    for before, after in zip(port.view.shape, output.shape, strict=True):
        if isinstance(before, Symbol) and not dims.equal(before, after):
            before = sizes.setdefault(before, after)
        agrees = algebra.apply("eq", before, after)
        if not isinstance(agrees, Const):
            checks.append(Compute(Check(agrees, Status.BAD_DIM, origin=Origin("State", port.name))))
        elif not agrees.value:
            raise mismatch
    return checks
