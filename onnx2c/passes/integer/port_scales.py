"""Find the scale and zero point of each quantised input and output, for the header."""

from __future__ import annotations

from onnx2c.ir.dtypes import UINT8
from onnx2c.ir.nodes import Map
from onnx2c.ir.program import Program, Quantization
from onnx2c.ir.scalar import Expr, Load, operands_of, walk
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import Buffer, View
from onnx2c.passes.integer.fixed_point import Quantized, per_tensor


def port_scales(program: Program) -> dict[tuple[str, str], Quantization]:
    """The layout must be settled, so that only flips and single moves stand between a port and its scale."""
    uses = Uses(program.graph)
    found = {("input", port.name): _of_input(port.view, uses) for port in program.inputs}
    for name, view in zip(program.output_names, program.graph.results, strict=True):
        found["output", name] = _of_output(view, uses)
    return {port: scale for port, scale in found.items() if scale}


def _source(expr: Expr) -> Buffer | None:
    inner = (operands_of(expr, "flip") or (expr,))[0]
    return inner.buffer if isinstance(inner, Load) else None


def _for_port(levels: Quantized, view: View) -> Quantization:
    return Quantization(levels.scale, levels.zero_point + 128 * (view.dtype == UINT8))


def _of_input(view: View, uses: Uses) -> Quantization | None:
    bodies = [node.body for node in uses.readers(view.buffer) if isinstance(node, Map)]
    readings = (per_tensor(part, "dequantize") for part in walk(*bodies))
    scales = {_for_port(levels, view) for levels in readings if levels and _source(levels.operand) is view.buffer}
    return scales.pop() if len(scales) == 1 else None


def _of_output(view: View, uses: Uses) -> Quantization | None:
    buffer: Buffer | None = view.buffer
    while buffer and isinstance(node := uses.producer.get(buffer), Map):
        if levels := per_tensor(node.body, "quantize"):
            return _for_port(levels, view)
        buffer = _source(node.body)
    return None
