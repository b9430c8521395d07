"""Compile a model, run it once on QEMU, and count that run. On a Cortex-M4, the plugin in `cycles.c` adds cycles."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx2c.codegen.samples import STYLES, input_shape, random_values
from onnx2c.compiler import translate
from onnx2c.options import Options
from onnx2c.verify import counting
from onnx2c.verify.executable import Executable, Request

_PLUGIN = Path(__file__).with_name("cycles.c")
M4 = "cortex-m4"


@dataclass(frozen=True)
class Counts:
    instructions: int
    cycles: int  # estimated, for memory with no wait states; 0 on any other core than the M4
    flash_stalls: int  # what five wait states add
    ram: int  # the arena, the state and the deepest stack
    flash: int  # code and weights, with what they need of the C library


def measure(
    model: onnx.ModelProto | Path, x: np.ndarray[Any, Any] | None = None, cflags: Sequence[str] = (), **options: Any
) -> Counts:
    """The model has one input, by default noise, whose shape gives its variable dimensions.

    `options` go to the compiler.
    """
    parsed = Options.parse(**{"name": "net", "cpu": M4} | options)
    compilation = translate(model, parsed)
    if x is None:
        port = compilation.plan.program.inputs[0]
        x = random_values(np.random.RandomState(0), port.view.dtype, input_shape(port, {}), STYLES[0])
    with tempfile.TemporaryDirectory() as name:
        executable, requests = Executable(compilation, Path(name), parsed.cpu, ["-O2", *cflags]), [Request([x])]
        (outcome,) = executable.run(requests)
        if outcome.status != "OK":
            raise RuntimeError(f"the run ended with {outcome.status}")
        counts = _cycles(executable, requests) if parsed.cpu.core == M4 else [_instructions(executable, requests), 0, 0]
        ram = compilation.plan.ram_bytes - compilation.plan.stack_bytes + outcome.stack_bytes
        return Counts(*counts, ram, executable.flash_bytes())


def _cycles(executable: Executable, requests: list[Request]) -> list[int]:
    folder = executable.path.parent
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", _PLUGIN, "-o", folder / "cycles.so"], check=True)
    executable.run(requests, ["-plugin", "./cycles.so,out=counts.txt"])
    return list(map(int, np.loadtxt(folder / "counts.txt", np.int64, usecols=(1, 2, 3), ndmin=2).sum(axis=0)))


def _instructions(executable: Executable, requests: list[Request]) -> int:
    if not (marks := counting.marks(executable, requests, "gcc")):
        raise RuntimeError("this QEMU takes no plugins, so nothing can be counted")
    return marks[1] - marks[0]
