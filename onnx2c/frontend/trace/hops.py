"""Find the axes that `--hop` names, and trace the model on a whole window or a whole signal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import onnx

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.load.input_axes import Axis, axes_of, fed_inputs
from onnx2c.frontend.rewrite.outputs import as_item
from onnx2c.frontend.trace.model import trace_model
from onnx2c.ir import dims
from onnx2c.ir.dtypes import bits
from onnx2c.ir.infinite import infinite_multiple
from onnx2c.ir.program import Program
from onnx2c.ir.state import State
from onnx2c.ir.state.hops import Hop, HopAxis
from onnx2c.options import Options


class _Axis(NamedTuple):
    input: str
    number: int
    declared: int | str  # its size, or the name that the tracer gives it
    placeholder: str = ""


def require_no_state(states: Sequence[State]) -> None:
    if any(not state.is_variable for state in states):
        raise CompileError(
            "--hop is for a model that has no state of its own, so it does not go with --state. "
            "Drop --state, or keep it and give the size of one run with --dim in place of --hop."
        )
    if states:
        raise CompileError(
            "--hop is for a model that has no state of its own, but this one has variables, and so streams already. "
            "Drop --hop, or add --stateless to start each window afresh."
        )


def trace_with_hops(model: onnx.ModelProto, options: Options, depth: int | None = None) -> Program:
    """`depth` is that of `Hop`."""
    axes = _input_axes(model)
    named = {name: _named(name, axes) for name in options.hop}
    endless = {
        str(axis.declared): options.hop[name] for name, some in named.items() for axis in some if _varies(axis, options)
    }
    program = _traced(model, options, endless)
    groups = {member: group.members for group in program.groups for member in group.members}
    ports, found = {port.name: port.view for port in program.inputs}, dict[tuple[str, int], HopAxis]()
    for name, some in named.items():
        equal = {member for axis in some for member in groups.get(str(axis.declared), ())}
        for axis in (axis for axis in axes if (axis in some or axis.declared in equal) and axis.input in ports):
            one = HopAxis(axis.input, axis.number, name, options.hop[name], ports[axis.input].shape[axis.number])
            if found.setdefault(one[:2], one).size != one.size:
                raise CompileError(f"--hop gives two sizes for axis {one.axis} of {quoted(one.input)}. Keep one.")
    hop = Hop(tuple(found.values()), options.hop_through_padding, depth)
    _check(hop, program)
    return replace(program, hop=hop)


def _input_axes(model: onnx.ModelProto) -> list[_Axis]:
    return [
        _Axis(value.name, number, axis.name, axis.placeholder)
        if isinstance(axis, Axis)
        else _Axis(value.name, number, axis)
        for value in fed_inputs(model.graph)
        for number, axis in enumerate(axes_of(value))
    ]


def _varies(axis: _Axis, options: Options) -> bool:
    """A dimension stays endless whatever its bounds, unless it is pinned."""
    if isinstance(axis.declared, int):
        return False
    bounds = options.dim.get(axis.declared) or options.dim.get(axis.placeholder)
    return bounds is None or bounds[0] != bounds[1]


def _named(name: str, axes: list[_Axis]) -> list[_Axis]:
    """As with --dim, a placeholder stands for each axis that has it."""
    found = [axis for axis in axes if name in (axis.declared, axis.placeholder or None)]
    found = found or [axis for axis in axes if f"{axis.input}_{axis.number}" == name]
    if found:
        return found
    known = dict.fromkeys(
        quoted(a.declared) if isinstance(a.declared, str) else f"{quoted(f'{a.input}_{a.number}')} ({a.declared} long)"
        for a in axes
        if a.declared != 1
    )
    raise CompileError(
        f"--hop names {quoted(name)}, which is no axis of an input. It has: {', '.join(known) or 'none'}."
    )


def _traced(model: onnx.ModelProto, options: Options, endless: dict[str, int]) -> Program:
    """`endless` gives the hop of each axis that has no end. Its length lies beyond every number in the model."""
    if not endless:
        return trace_model(model, options)
    bounds = {name: (infinite_multiple(size), infinite_multiple(2 * size)) for name, size in endless.items()}
    try:
        return trace_model(model, replace(options, dim={**options.dim, **bounds}))
    except CompileError as error:
        pins = " ".join(f"--dim {as_item(name, '=W')}" for name in endless)
        remedy = f"That is for a signal with no end. For a window of W positions, add {pins}."
        raise CompileError(f"{error}\n{remedy}") from error


def _check(hop: Hop, program: Program) -> None:
    ports = {port.name: port.view for port in program.inputs}
    if not hop.is_window and any(isinstance(axis.extent, int) for axis in hop.axes):
        raise CompileError("--hop names both a fixed axis and a variable one. Pin the variable one with --dim.")
    for axis in hop.axes:
        view, name = ports[axis.input], quoted(axis.input)
        others = [extent for number, extent in enumerate(view.shape) if number != axis.axis]
        if sum(other.input == axis.input for other in hop.axes) > 1:
            raise CompileError(f"--hop names two axes of the input {name}. Keep the one that is time.")
        if varying := [str(extent) for extent in others if not isinstance(extent, int)]:
            raise CompileError(
                f"with --hop, the input {name} must have one size in every run, but {quoted(varying[0])} varies. "
                "Pin it with --dim NAME=N."
            )
        if bits(view.dtype) < 8 or dims.upper(view.size) == 0:
            raise CompileError(
                f"--hop needs positions of whole bytes, but {name} is {view.describe()}. Change that input."
            )
