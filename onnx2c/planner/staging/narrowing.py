"""Weights of up to 16 neighbouring levels need no unpacking: the kernels for int4 read two from a byte."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx2c.ir.dtypes import INT32
from onnx2c.ir.layers import Conv, Layer
from onnx2c.kernels.choices import kernels_for
from onnx2c.kernels.kernel import Kernel
from onnx2c.planner import costs
from onnx2c.planner.plan import Compute, Stage, Step
from onnx2c.planner.rows import RowNode
from onnx2c.planner.staging.overheads import unpacking_cycles
from onnx2c.target.cpu import Cpu

_LEAST_WEIGHTS = 512


def narrowed(steps: Sequence[Step], kernels: Mapping[Layer, Sequence[Kernel]], cpu: Cpu) -> list[Step]:
    """The steps, with each such layer as one of 4 bits where that costs less time than unpacking it would."""

    def form(step: Step) -> Step:
        if not (isinstance(step, Compute) and isinstance(layer := step.node, Conv) and _fits_nibbles(layer)):
            return step
        narrow = replace(layer, weight_bits=4)
        unpacked = _least_cycles(layer, kernels[layer], cpu) + unpacking_cycles(layer.weights.size, cpu)
        return Compute(narrow) if _least_cycles(narrow, kernels_for(narrow, cpu), cpu) < unpacked else step

    return [form(step) for step in steps]


def _fits_nibbles(layer: Conv) -> bool:
    can_change = layer.is_integer and layer.weight_bits == 8 and not layer.is_depthwise
    if not can_change or layer.weights.size < _LEAST_WEIGHTS:
        return False
    weights = layer.parameter(layer.weights)
    spans = weights.high.max(axis=(1, 2, 3)).astype(INT32) - weights.low.min(axis=(1, 2, 3))
    return bool(spans.max() < 16)


def _least_cycles(layer: Conv, kernels: Sequence[Kernel], cpu: Cpu) -> float:
    rows = RowNode(layer, layer.result, layer.operands)
    usual = (kernel for kernel in kernels if not kernel.needs_flash_budget)
    return min(costs.stage_cycles(Stage(rows, kernel, kernel.band), cpu) for kernel in usual)
