"""Trace a whole model into a program."""

from __future__ import annotations

from collections.abc import Iterator

import onnx

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.load.input_axes import Axis, axes_of, fed_inputs
from onnx2c.frontend.load.onnx_graph import declared_shape, local_functions, opsets_of, subgraphs
from onnx2c.frontend.load.stored import dtype_of
from onnx2c.frontend.rewrite.annotations import pinned_dims
from onnx2c.frontend.rewrite.outputs import as_item, offer
from onnx2c.frontend.rewrite.trained import Trained, require_fixed_shapes
from onnx2c.frontend.trace.builder import Builder
from onnx2c.frontend.trace.dimensions import Dimensions
from onnx2c.frontend.trace.specification import check_declared_type
from onnx2c.frontend.trace.support import check_operators
from onnx2c.frontend.trace.tensor import Tensor, tensor_of
from onnx2c.frontend.trace.tracer import NodeError, Scope, trace_graph
from onnx2c.ir.dims import Symbol
from onnx2c.ir.nodes import Graph
from onnx2c.ir.program import DimGroup, Input, Program
from onnx2c.ir.views import View, new_view
from onnx2c.options import Options

_MOST_TRACES = 5  # a trace is right whatever it has yet to learn; it only checks more at run time


def trace_model(model: onnx.ModelProto, options: Options) -> Program:
    """A dimension with no bound gets a made-up one: call `require_bounds` before generating code."""
    check_operators(model)
    if options.weights_file:
        require_fixed_shapes(model.graph)
    dimensions = Dimensions(options)
    inputs = fed_inputs(model.graph)
    axes = [_declare_axes(value, dimensions, options) for value in inputs]
    for _ in range(_MOST_TRACES):
        dimensions.start_trace()
        try:
            program = _trace_once(model, list(zip(inputs, axes, strict=True)), Builder(options, dimensions))
        except CompileError as error:
            # A made-up bound may be what went wrong, so the missing flags are named too.
            if flags := _missing_bounds(dimensions.distinct_groups()):
                raise CompileError(f"{error}\nAlso, {flags}") from error
            if isinstance(error, NodeError) and (flags := offer(model.graph, [error.outermost])):
                raise CompileError(f"{error}{flags}") from error
            raise
        if not dimensions.has_learnt:
            break
    dimensions.check_flags([*pinned_dims(model), *_sizes_after_loops(model, options)])
    return program


def _sizes_after_loops(model: onnx.ModelProto, options: Options) -> list[str]:
    """The flags that may name a size which follows from a loop's counter, and so needs no bound."""
    bodies = [model.graph, *model.functions]
    nodes = [node for body in bodies for node in _nodes_in(body)]
    if not any(node.op_type == "Loop" for node in nodes):
        return []
    tensors = {name for node in nodes for name in node.output}
    written = {extent for value in model.graph.output for extent in declared_shape(value) or ()}

    def is_of_axis(name: str) -> bool:
        tensor, _, axis = name.rstrip("'").rpartition("_")
        return tensor in tensors and axis.isdigit()

    return [name for name in options.dim if name in written or is_of_axis(name)]


def _nodes_in(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in body.node:
        yield node
        yield from (inner for graph in subgraphs(node) for inner in _nodes_in(graph))


def require_bounds(program: Program) -> None:
    if flags := _missing_bounds(program.groups):
        raise CompileError(flags)


def _missing_bounds(groups: tuple[DimGroup, ...]) -> str:
    names = [group.name for group in groups if not group.source]
    flags = " ".join(f"--dim {as_item(name, '=1..MAX')}" for name in names)
    return flags and (
        f"memory is planned ahead, and nothing bounds the size {', '.join(map(quoted, names))}. "
        f"Add {flags} with the largest size you need, pin it with NAME=N, or add --default-max N."
    )


def _declare_axes(value: onnx.ValueInfoProto, dimensions: Dimensions, options: Options) -> list[int | str]:
    if not value.type.HasField("tensor_type"):
        raise CompileError(f"the input {quoted(value.name)} is not a tensor. Export the model with tensor inputs.")
    if declared_shape(value) is None:
        raise CompileError(f"the input {quoted(value.name)} has no shape. Export the model with its rank declared.")
    if (least := min((dim.dim_value for dim in value.type.tensor_type.shape.dim), default=0)) < -1:  # -1 is "any"
        raise CompileError(f"the input {quoted(value.name)} has an axis of size {least}. Export the model again.")
    axes = axes_of(value)
    for number, axis in enumerate(axes):
        if isinstance(axis, Axis):
            is_leading = number == 0 and len(axes) > 1
            dimensions.declare_input(axis, is_leading=is_leading, is_state=value.name in options.state)
    return [axis.name if isinstance(axis, Axis) else axis for axis in axes]


def _trace_once(
    model: onnx.ModelProto, declared: list[tuple[onnx.ValueInfoProto, list[int | str]]], builder: Builder
) -> Program:
    inputs = []
    fields: dict[str, Symbol] = {}
    for value, axes in declared:
        shape = [builder.dimensions.of_input(axis) if isinstance(axis, str) else axis for axis in axes]
        view = new_view(dtype_of(value.type.tensor_type.elem_type), shape, value.name)
        builder.check_size(view)
        names = [builder.dimensions.field_of(axis) if isinstance(axis, str) else axis for axis in axes]
        pairs = list(zip(names, shape, strict=True))
        fields |= {str(axis): dim for axis, dim in pairs if isinstance(dim, Symbol)}
        inputs.append(Input(value.name, view, tuple(dim if isinstance(dim, int) else axis for axis, dim in pairs)))
    with builder.active():
        trained = Trained(model.graph) if builder.options.weights_file else None
        scope = Scope(local_functions(model), opsets_of(model), trained=trained)
        values = trace_graph(model.graph, {port.name: tensor_of(port.view) for port in inputs}, scope)
    results, output_axes = [], []
    for value, result in zip(model.graph.output, values, strict=True):
        if not isinstance(result, Tensor):
            raise CompileError(f"the output {quoted(value.name)} is not a tensor. Export it with tensor outputs.")
        check_declared_type(value, result, "the output")
        results.append(View(result.buffer, result.shape))
        if (claimed := declared_shape(value)) is not None and len(claimed) == result.rank:
            output_axes += [(dim, axis) for dim, axis in zip(result.shape, claimed, strict=True) if axis is not None]
    builder.dimensions.learn_from_outputs(output_axes)
    return Program(
        Graph(tuple(builder.nodes), tuple(results)),
        tuple(inputs),
        tuple(value.name for value in model.graph.output),
        fields,
        builder.dimensions.distinct_groups(),
        builder.options.max_string,
        has_weights_file=builder.options.weights_file,
        zero_points=tuple(builder.zero_points),
        warnings=tuple(dict.fromkeys(builder.warnings)),
    )
