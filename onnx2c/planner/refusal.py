"""What to tell a user whose model does not fit its RAM budget."""

from __future__ import annotations

import itertools

from onnx2c.errors import BudgetError, quoted
from onnx2c.planner.plan import Plan, Region, layers_of, nodes_of


def too_large(smallest: Plan, budget: int) -> BudgetError:
    state = f" + state {smallest.state_bytes}" if smallest.state_bytes else ""
    return BudgetError(
        f"the model does not fit in {budget} bytes of RAM: it is {smallest.ram_bytes - budget} bytes short. "
        f"The smallest budget that works is --ram {smallest.ram_bytes} "
        f"(arena {smallest.arena_bytes}{state} + stack {smallest.stack_bytes}), "
        f"with the peak at {_describe_peak(smallest)}. "
        f"Give it that much, or {', or '.join(_remedies(smallest))}.",
        "ram",
        smallest.ram_bytes,
    )


def _describe_peak(plan: Plan) -> str:
    nodes = nodes_of(plan.steps[_peak_step(plan)]) if plan.steps else []
    ends = [nodes[0], nodes[-1]] if len(nodes) > 1 else nodes
    names = [f"{node.origin.operator} {quoted(node.origin.name, 60)}" for node in ends]
    return " streamed through to ".join(names) or "the inputs and outputs"


def _peak_step(plan: Plan) -> int:
    """The step at which the most bytes of the arena are alive."""
    changes = [0] * (len(plan.steps) + 3)
    for buffer, block in plan.blocks.items():
        if block.region is Region.ARENA and buffer not in plan.parts:
            changes[block.first + 1] += block.size
            changes[block.last + 2] -= block.size
    _at_start, *alive = itertools.accumulate(changes)
    return max(range(len(plan.steps)), key=lambda now: (alive[now], bool(nodes_of(plan.steps[now]))))


def _remedies(plan: Plan) -> list[str]:
    remedies = []
    if plan.program.fields:
        remedies.append("lower the bounds given with --dim")
    if any(layer.is_integer for step in plan.steps for layer in layers_of(step)):
        ports = *(port.view for port in plan.program.inputs), *plan.boundary.outputs
        if any(view.dtype.kind == "f" for view in ports):
            remedies.append("pass integers with --quantized-io")
    elif any(buffer.dtype.kind == "f" for buffer in plan.blocks):
        remedies.append("quantise it with `onnx2c quantize`")
    return [*remedies, "keep a large input in your own buffer with --external", "make that part of the model smaller"]
