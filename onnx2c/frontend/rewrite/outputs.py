"""`--only-output`: keep some outputs or inner tensors of a model, and drop all else."""

from __future__ import annotations

import difflib
import shlex
from collections.abc import Iterable, Sequence

import onnx

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.frontend.load.onnx_graph import names_read, needed_nodes
from onnx2c.frontend.rewrite.annotations import variables_of
from onnx2c.options import Options


def with_only_outputs(original: onnx.ModelProto, options: Options) -> onnx.ModelProto:
    """The outputs are those that the flag names, in that order, and then any others that a state needs."""
    if not (names := options.only_output):
        return original
    model = onnx.ModelProto()
    model.CopyFrom(original)
    graph, whole = model.graph, original.graph
    known = {value.name: value for value in (*whole.value_info, *whole.input, *whole.output)}
    tensors = [
        *(value.name for value in (*whole.output, *whole.input)),
        *(n for node in whole.node for n in node.output),
    ]
    if missing := [name for name in names if not name or name not in tensors]:
        raise no_such_tensor(missing[0], tensors, [value.name for value in whole.output])
    declared = {value.name for value in whole.output}
    kept = list(dict.fromkeys([*names, *(name for name in options.state.values() if name in declared)]))
    nodes, needed = needed_nodes(
        whole.node, [*kept, *(variable.output for variable in variables_of(original).values())]
    )
    needed |= {*options.state, *variables_of(original)}
    for field in "node", "input", "output":
        graph.ClearField(field)
    graph.node.extend(nodes)
    graph.input.extend(value for value in whole.input if value.name in needed)
    graph.output.extend(known.get(name) or onnx.ValueInfoProto(name=name) for name in kept)
    return model


def no_such_tensor(name: str, tensors: Iterable[str], outputs: Iterable[str]) -> CompileError:
    near = difflib.get_close_matches(name, set(tensors), cutoff=0.8)
    hint = f" Did you mean {quoted(near[0])}?" if near else ""
    return CompileError(
        f"--only-output names {quoted(name)}, which is no tensor of the model's main graph.{hint} "
        f"Its outputs are: {', '.join(map(quoted, outputs))}."
    )


def offer(graph: onnx.GraphProto, refused: Sequence[onnx.NodeProto]) -> str:
    """A sentence with the flags that leave some nodes of the main graph out, if any output does not need them."""
    spoilt = {name for node in refused for name in node.output if name}
    for node in needed_nodes(graph.node, [value.name for value in graph.output])[0]:
        if not spoilt.isdisjoint(names_read(node)):
            spoilt.update(node.output)
    if not (spared := [value.name for value in graph.output if value.name not in spoilt]):
        return ""
    flags = " ".join(f"--only-output {as_item(name)}" for name in spared)
    return f"\nSome outputs do not need that. To compile only those, add {flags}"


def as_item(name: str, suffix: str = "") -> str:
    """A name as it must be typed in a shell, for a flag that takes a list."""
    name = printable(name)
    return shlex.quote((f'"{name}"' if any(c.isspace() or c in ",;" for c in name) else name) + suffix)
