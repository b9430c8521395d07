"""Restate a TensorFlow Lite model as ONNX, with quantised operators between DequantizeLinear and QuantizeLinear."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

import onnx2c.frontend.tflite.ops  # noqa: F401  (fills the registry)
from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.rewrite.annotations import annotate_scale, declare_variable
from onnx2c.frontend.tflite.emit import OPSET, Held, OnnxValue, OnnxWriter, described, node, reshape, writer
from onnx2c.frontend.tflite.file import File, TfliteTensor, read_file
from onnx2c.frontend.tflite.hidden_scales import with_one_hidden_scale
from onnx2c.frontend.tflite.operand import require
from onnx2c.frontend.tflite.refusals import check_operators
from onnx2c.frontend.tflite.selection import Selection, select
from onnx2c.frontend.tflite.walker import TfliteVariable, Walker
from onnx2c.ir.dtypes import Array
from onnx2c.ir.program import Quantization

_IR_VERSION = 10


@dataclass(frozen=True)
class Translation:
    model: onnx.ModelProto
    contents: bytes
    selection: Selection
    tensors: dict[str, TfliteTensor]  # of the first subgraph, by the names of the ONNX values that they became
    variables: dict[str, TfliteVariable]  # by their names in the ONNX model

    @property
    def file(self) -> File:
        return self.selection.file


def translate(contents: bytes, signature: str | None = None, only_outputs: Sequence[str] = ()) -> Translation:
    selection = select(with_one_hidden_scale(read_file(contents)), signature, only_outputs)
    check_operators(selection, only_outputs)
    file = selection.file
    main, walker, made = file.subgraphs[0], Walker(file), OnnxWriter()
    with made.active(), np.errstate(all="ignore"):
        inputs = _ports(main.inputs, selection.signature.input_names, "input")
        outputs = _ports(main.outputs, selection.signature.output_names, "output")
        for tensor, value in zip(main.inputs, inputs, strict=True):
            made.shapes.declare(value.name, value.dtype, tensor.shape)
        for result, output in zip(walker.call(0, inputs), outputs, strict=True):
            if not isinstance(result, OnnxValue | np.ndarray):
                raise CompileError(
                    f"the output {quoted(output.name)} is no tensor of real numbers. If it is complex, "
                    "convert a model that returns its real and imaginary parts, or its magnitude."
                )
            require(result.dtype == output.dtype, f"the output {quoted(output.name)} has two types")
            made.append("Identity", [result], [output])
        following = _close_variables(walker)
    ports = [described(value, tensor.shape) for value, tensor in zip(inputs, main.inputs, strict=True)]
    results = [described(value, tensor.shape or None) for value, tensor in zip(outputs, main.outputs, strict=True)]
    model = _model(made, ports, results)
    variables = {variable.start.name: variable for variable in walker.variables.values()}
    kept = [(value, variables[name].tensor) for name, value in following.items()]
    for value, tensor in (*zip([*inputs, *outputs], [*main.inputs, *main.outputs], strict=True), *kept):
        if tensor.scales and tensor.scales.scale.size == 1:
            levels = Quantization(float(tensor.scales.scale[0]), int(tensor.scales.zero_point[0]))
            annotate_scale(model.graph, value.name, levels, [made.unique(f"{value.name}/{k}") for k in levels._fields])
    for name, value in following.items():
        declare_variable(model, name, value.name)
    return Translation(model, contents, selection, walker.tensors, variables)


def _ports(tensors: Sequence[TfliteTensor], signature: dict[TfliteTensor, str], kind: str) -> list[OnnxValue]:
    return [
        OnnxValue(writer().unique(signature.get(tensor) or tensor.name or kind), tensor.dtype) for tensor in tensors
    ]


def _close_variables(walker: Walker) -> dict[str, OnnxValue]:
    """Each variable starts as an initializer. Gives what those that a run assigns hold after it."""
    following = {}
    for place, variable in walker.variables.items():
        writer().stem = variable.start.name
        initial = _evaluated(walker.initial[place]) if place in walker.initial else walker.cleared(place)
        writer().initializers.append(numpy_helper.from_array(initial, variable.start.name))
        if place in walker.assigned:
            following[variable.start.name] = reshape(node("Identity", walker.assigned[place]), initial.shape)
    return following


def _evaluated(x: Held) -> Array:
    if isinstance(x, np.ndarray):
        return x
    # Imported here: most variables start as plain constants.
    from onnx2c.frontend.trace.model import trace_model
    from onnx2c.ir.evaluate import run_program
    from onnx2c.options import Options

    return run_program(trace_model(_model(writer(), [], [described(x)]), Options()), [])[0]


def _model(made: OnnxWriter, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    graph = helper.make_graph(made.nodes, "main", inputs, outputs, made.initializers)
    domains = sorted({"", *made.domains})
    opsets = [helper.make_opsetid(domain, 1 if domain else OPSET) for domain in domains]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="onnx2c")
