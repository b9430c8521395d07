"""`--camera-rows`: the resize leaves the model, to be run on each row of the frame as it arrives."""

from __future__ import annotations

import onnx
from onnx import helper

from onnx2c.frontend.stages.assembly import Assembly, Joint, StageOperand
from onnx2c.frontend.stages.camera import FRAME, camera_stage
from onnx2c.frontend.stages.resizing import Resizing, SourceRow
from onnx2c.frontend.tflite.emit import OPSET, OnnxValue
from onnx2c.frontend.trace.model import trace_model
from onnx2c.frontend.trace.one_loop import mark_as_one_loop
from onnx2c.ir.dtypes import INT8, INT16, UINT8
from onnx2c.ir.nodes import Map
from onnx2c.ir.program import RowFeed
from onnx2c.options import Options


def with_rows_apart(joined: onnx.ModelProto, options: Options) -> tuple[onnx.ModelProto, RowFeed]:
    """The model's inputs become the resized pixels, and room for the last row, which no node reads."""
    call, pixels, resizing = camera_stage(joined, options)
    assembly = Assembly(joined)
    assembly.graph.node.remove(call)
    last_row = Joint(assembly.free_name("last_row"), UINT8, (len(resizing.seen_bytes),))
    kept = [value for value in assembly.graph.input if value.name != FRAME]
    del assembly.graph.input[:]
    assembly.graph.input.extend([pixels.declaration, last_row.declaration, *kept])
    program = trace_model(_row_model(resizing), Options())
    (result,) = program.graph.results
    resize = next(node for node in program.graph.nodes if isinstance(node, Map) and node.result.buffer is result.buffer)
    upper, lower, weight = (port.view.buffer for port in program.inputs)
    camera, rows = resizing.camera, resizing.rows
    return assembly.model, RowFeed(
        frame=FRAME,
        pixels=pixels.name,
        last_row=last_row.name,
        frame_rows=camera.height,
        row_bytes=camera.row_bytes,
        seen_bytes=resizing.seen_bytes,
        resize=resize,
        upper=upper,
        lower=lower,
        weight=weight,
        lower_rows=rows.first + rows.step,
        weights=rows.weight,
    )


def _row_model(resizing: Resizing) -> onnx.ModelProto:
    inputs = [Joint(name, UINT8, (len(resizing.seen_bytes),)) for name in ("upper", "lower")]
    inputs.append(Joint("weight", INT16, (1,)))
    row = Joint("row", INT8, (1, 1, *resizing.shape[2:]))
    graph = helper.make_graph([], "row", [port.declaration for port in inputs], [row.declaration])
    assembly = Assembly(helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)]))

    def resized(upper: StageOperand, lower: StageOperand, weight: StageOperand) -> list[OnnxValue]:
        return [resizing.of_rows(SourceRow(upper.value), SourceRow(lower.value), weight.value)]

    mark_as_one_loop(assembly.compute("camera", inputs, [row], resized))
    return assembly.model
