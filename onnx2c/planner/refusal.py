"""What to tell a user whose model does not fit its RAM budget."""

from __future__ import annotations

from onnx2c.errors import BudgetError, quoted
from onnx2c.planner.costs import is_quantized
from onnx2c.planner.memory.lifetimes import live_bytes
from onnx2c.planner.plan import Plan, layers_of, nodes_of


def too_large(smallest: Plan, budget: int) -> BudgetError:
    state = f" + state {smallest.state_bytes}" if smallest.state_bytes else ""
    return BudgetError(
        f"the model does not fit in {budget} bytes of RAM: it is {smallest.ram_bytes - budget} bytes short. "
        f"The smallest budget that works is --ram {smallest.ram_bytes} "
        f"(arena {smallest.arena_bytes}{state} + stack {smallest.all_stack_bytes}), "
        f"with the peak at {_describe_peak(smallest)}. "
        f"Give it that much, or {', or '.join(_remedies(smallest))}.",
        "ram",
        smallest.ram_bytes,
    )


def _describe_peak(plan: Plan) -> str:
    live = live_bytes(plan)
    nodes = nodes_of(plan.steps[max(live, key=live.__getitem__)]) if live else []
    ends = [nodes[0], nodes[-1]] if len(nodes) > 1 else nodes
    names = [f"{node.origin.operator} {quoted(node.origin.name, 60)}" for node in ends]
    return " streamed through to ".join(names) or "the inputs and outputs"


def _remedies(plan: Plan) -> list[str]:
    remedies = []
    if plan.program.fields:
        remedies.append("lower the bounds given with --dim")
    if any(layer.is_integer for step in plan.steps for layer in layers_of(step)):
        ports = *(port.view for port in plan.program.inputs), *plan.boundary.outputs
        if any(view.dtype.kind == "f" for view in ports):
            remedies.append("pass integers with --quantized-io")
    elif any(buffer.dtype.kind == "f" for buffer in plan.blocks) and not is_quantized(plan):
        remedies.append("quantise it with `onnx2c quantize`")
    return [*remedies, "keep a large input in your own buffer with --external", "make that part of the model smaller"]
