"""The layers and buffers of a plan, as plain data."""

from __future__ import annotations

import bisect
import itertools
from typing import Any

from onnx2c.codegen.hooks import NumberedLayer, numbered_layers
from onnx2c.ir.dtypes import INT8, is_float
from onnx2c.ir.layers import Conv, Layer
from onnx2c.ir.nodes import Map, Node
from onnx2c.ir.uses import reads
from onnx2c.kernels.maps.costs import map_costs
from onnx2c.planner import costs
from onnx2c.planner.plan import Control, Flow, Plan, Region, Stream
from onnx2c.target.cpu import Cpu

_CONVERSIONS = frozenset(["quantize", "dequantize"])


def kernel_name(layer: NumberedLayer, cpu: Cpu) -> str:
    if layer.stage and layer.stage.kernel:
        return layer.stage.kernel.name
    return "helium loops" if isinstance(layer.node, Map) and map_costs(layer.node, cpu).has_vectors else "loops"


def layer_facts(plan: Plan) -> list[dict[str, Any]]:
    layers = numbered_layers(plan)
    live = {step: _live_bytes(plan, step) for step in {layer.step for layer in layers}}
    peak = max(live.values(), default=0)
    is_quantized = any(_is_quantized(layer.node) for layer in layers)
    in_run = {node: cycles for node, _, cycles in costs.node_cycles(plan.steps, plan.cpu)}
    flows = [step.flow if isinstance(step, Control) else None for step in plan.steps]
    depths = list(itertools.accumulate((flow is Flow.LOOP) - (flow is Flow.END_LOOP) for flow in flows))
    return [
        {
            "number": layer.number,
            "operator": layer.node.origin.operator,
            "name": layer.node.origin.name,
            "result": layer.node.result.describe(),
            "kernel": kernel_name(layer, plan.cpu),
            "macs": costs.macs_of(layer.node),
            "cycles": round(
                costs.stage_cycles(layer.stage, plan.cpu) if layer.stage else costs.cycles_of(layer.node, plan.cpu)
            ),
            "run_cycles": round(in_run[layer.node]),
            "weight_bytes": _weight_bytes(plan, layer),
            "live_bytes": live[layer.step],
            "is_peak": live[layer.step] == peak,
            "is_streamed": isinstance(step := plan.steps[layer.step], Stream) and len(step.stages) > 1,
            "is_incremental": bool(plan.program.hop and plan.program.hop.is_incremental(layer.node)),
            "is_in_loop": depths[layer.step] > 0,
            "is_float_fallback": is_quantized and _computes_in_float(layer.node),
        }
        for layer in layers
    ]


def buffer_facts(plan: Plan) -> list[dict[str, Any]]:
    """Each with the first and last layers during which it is kept."""
    steps = [layer.step for layer in numbered_layers(plan)]
    workspaces = {step.workspace for step in plan.steps if isinstance(step, Stream)}
    kinds = dict.fromkeys(workspaces, "scratch") | {view.buffer: "output" for view in plan.boundary.outputs}
    kinds |= {port.view.buffer: "input" for port in plan.program.inputs}
    return [
        {
            "name": buffer.name,
            "kind": kinds.get(buffer, "tensor"),
            "region": block.region.value,
            "offset": block.offset,
            "bytes": block.size,
            "first_layer": (first := max(min(bisect.bisect_left(steps, block.first), len(steps) - 1), 0)),
            "last_layer": max(bisect.bisect_right(steps, block.last) - 1, first),
        }
        for buffer, block in plan.blocks.items()
        if block.size and block.region is not Region.EXTERNAL
    ]


def _live_bytes(plan: Plan, step: int) -> int:
    """A result may overlap its source, so bytes are counted once."""
    alive = (b for b in plan.blocks.values() if b.region is Region.ARENA and b.first <= step <= b.last)
    total = end = 0
    for start, stop in sorted((block.offset, block.offset + block.size) for block in alive):
        total += max(stop - max(start, end), 0)
        end = max(end, stop)
    return total


def _weight_bytes(plan: Plan, layer: NumberedLayer) -> int:
    if layer.stage and layer.stage.kernel:
        return layer.stage.kernel.weight_bytes
    return sum(b.byte_size(plan.program.string_bytes) for b in reads(layer.node) if b.data is not None)


def _is_quantized(node: Node) -> bool:
    if isinstance(node, Layer):
        return node.is_integer or (isinstance(node, Conv) and node.weights.dtype == INT8)
    return bool(costs.float_operations(node) & _CONVERSIONS)


def _computes_in_float(node: Node) -> bool:
    """A lone conversion, as at the ends of a model with float inputs, does not count."""
    if isinstance(node, Layer):
        return is_float(node.source.dtype)
    operations = costs.float_operations(node)
    return bool(operations - _CONVERSIONS) or operations == _CONVERSIONS
