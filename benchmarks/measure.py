"""Compile a model, run it on QEMU, and count the time, the RAM and the flash that it takes."""

from __future__ import annotations

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks.cycles import counted_run, time_columns
from onnx2c.codegen.samples import STYLES, input_shape, random_values
from onnx2c.compiler import Compilation, translate
from onnx2c.ir.dtypes import Array
from onnx2c.options import Options
from onnx2c.target.cpu import Cpu
from onnx2c.verify.executable import Executable, Outcome, Request

Figures = dict[str, int]


@dataclass(frozen=True)
class Measurement:
    """`figures` has those of `time_columns`, and these two.

    ram    the arena, the state and the deepest stack, and the bound on any second stack
    flash  code and weights, with what they need of the C library, and any weights file
    """

    figures: Figures
    outcome: Outcome
    profile: Counter[str]  # the cycles of each function, or else its instructions
    misaligned_accesses: int


def measure(compilation: Compilation, cpu: Cpu, requests: Sequence[Request], cflags: Sequence[str] = ()) -> Measurement:
    """The last of the requests is the one that counts."""
    with tempfile.TemporaryDirectory() as folder:
        executable = Executable(compilation, Path(folder), cpu, ["-O2", *cflags], is_in_turn=True)
        outcomes, blocks = counted_run(executable, requests)
        columns = time_columns(cpu.core, executable.path, blocks)
        flash = executable.flash_bytes() + compilation.manifest.get("weights_file", {}).get("bytes", 0)
    if failed := [outcome.status for outcome in outcomes if outcome.status != "OK"]:
        raise RuntimeError(f"a run ended with {failed[0]}")
    manifest = compilation.manifest
    ram = manifest["ram_bytes"] - manifest["stack_bytes"] + outcomes[-1].stack_bytes
    figures = {name: sum(column) for name, column in columns.items()} | {"ram": ram, "flash": flash}
    profile: Counter[str] = Counter()
    for block, time in zip(blocks, columns.get("cycles", columns["instructions"]), strict=True):
        profile[block.symbol] += time
    return Measurement(figures, outcomes[-1], profile, sum(block.misaligned for block in blocks))


def figures_of(
    model: onnx.ModelProto | Path, x: Array | None = None, cflags: Sequence[str] = (), **options: Any
) -> Figures:
    """The model has one input, by default noise. `options` go to the compiler, whose default CPU is here the M4."""
    parsed = Options.parse(**{"name": "net", "cpu": "cortex-m4"} | options)
    compilation = translate(model, parsed)
    if x is None:
        port = compilation.plan.program.inputs[0]
        x = random_values(np.random.RandomState(0), port.view.dtype, input_shape(port, {}), STYLES[0])
    return measure(compilation, parsed.cpu, [Request([x])], cflags).figures
