"""Compile a model, run it once on QEMU's Cortex-M4, and count that run with the plugin in `cycles.c`."""

from __future__ import annotations

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx2c.compiler import translate
from onnx2c.options import Options
from onnx2c.verify.executable import Executable, Request

_PLUGIN = Path(__file__).with_name("cycles.c")


@dataclass(frozen=True)
class Counts:
    instructions: int
    cycles: int  # estimated, for memory with no wait states
    flash_stalls: int  # what five wait states add


def measure(model: onnx.ModelProto, x: np.ndarray[Any, Any], **options: Any) -> Counts:
    """The model has one input, whose shape gives its variable dimensions. `options` go to the compiler."""
    parsed = Options.parse(name="net", cpu="cortex-m4", **options)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", _PLUGIN, "-o", folder / "cycles.so"], check=True)
        executable = Executable(translate(model, parsed), folder, parsed.cpu)
        (outcome,) = executable.run([Request([x])], ["-plugin", "./cycles.so,out=counts.txt"])
        if outcome.status != "OK":
            raise RuntimeError(f"the run ended with {outcome.status}")
        blocks = np.loadtxt(folder / "counts.txt", np.int64, usecols=(1, 2, 3), ndmin=2)
        return Counts(*map(int, blocks.sum(axis=0)))
