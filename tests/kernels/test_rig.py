"""The rig must notice each way in which a kernel can break its contract."""

from dataclasses import replace

import numpy as np
import pytest
from kernels import random_layers, rig

from onnx2c.kernels import portable
from onnx2c.kernels.isa.thumb import Thumb
from onnx2c.target.cpu import parse_cpu


def call_assembly(*lines):
    return lambda unit: f"{unit.assembly('fault', [], Thumb.directives, lambda: [*lines, 'bx lr'], 0)}();"


@pytest.mark.parametrize(
    ("cpu", "fault", "message"),
    [
        ("cortex-m3", lambda unit: "start[0] ^= 1;", "not equal"),
        ("cortex-m3", lambda unit: "start[-1] ^= 1;", "wrote outside"),
        ("cortex-m3", lambda unit: "*(int8_t *)scratch ^= 1;", "wrote outside"),
        ("cortex-m3", call_assembly("sub sp, #2000", "push {lr}", "add sp, #2004"), "bytes of stack"),
        ("cortex-m55", call_assembly("vmov d15, r0, r1"), "caller's registers"),
        ("cortex-m0plus", call_assembly("movs r0, #1", "ldr r0, [r0]"), "CPU fault"),
    ],
)
def test_a_faulty_kernel_is_caught(monkeypatch, cpu, fault, message):
    layer = random_layers.dense(np.random.default_rng(0))
    right = portable.kernel(layer, parse_cpu(cpu))

    def write(unit):
        return f"int8_t *const start = out;\n(void)start;\n{right.write(unit)}\n{fault(unit)}"

    monkeypatch.setattr(rig, "kernels_for", lambda layer, cpu: [replace(right, write=write)])
    with pytest.raises(AssertionError, match=message):
        rig.check(cpu, [layer])
