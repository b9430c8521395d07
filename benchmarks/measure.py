"""Compile a model, run it once on QEMU's Cortex-M4, and count that run with the plugin in `count.c`."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnx2c import compile_model
from onnx2c.target.cpu import parse_cpu
from onnx2c.verify import qemu

CPU = parse_cpu("cortex-m4")

_MAIN = """
#include "board.h"
#include "net.h"

static net_arena_t arena;

__attribute__((noipa)) void count_start(void) {{}}
__attribute__((noipa)) void count_stop(void) {{}}

int main(void)
{{
    net_init(&arena);
    {dims}
    board_read("input", net_input_x(&arena), {input_bytes});
    count_start();
    const onnx2c_status_t status = net_run(&arena);
    count_stop();
    return (int)status;
}}
"""


@dataclass(frozen=True)
class Counts:
    instructions: int
    cycles: int  # estimated, for memory with no wait states
    flash_stalls: int  # what five wait states add


def measure(model: onnx.ModelProto, x: np.ndarray[Any, Any], sizes: Mapping[str, int], **options: Any) -> Counts:
    """The model has one input, named x. `sizes` are its variable dimensions, and `options` go to the compiler."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        manifest = compile_model(model, folder, name="net", cpu=CPU.name, **options)
        dims = " ".join(f"arena.dims.{dim['c_name']} = {sizes[dim['name']]};" for dim in manifest["dims"])
        (folder / "main.c").write_text(_MAIN.format(dims=dims, input_bytes=x.nbytes))
        (folder / "input").write_bytes(x.tobytes())
        plugin = folder / "count.so"
        subprocess.run(
            ["gcc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("count.c"), "-o", plugin], check=True
        )
        qemu.build(CPU, [folder / source for source in ["main.c", *manifest["sources"]]], folder / "net.elf")
        qemu.run(CPU, folder / "net.elf", options=["-plugin", f"{plugin},out=counts.txt"])
        blocks = np.loadtxt(folder / "counts.txt", np.int64, usecols=(1, 2, 3), ndmin=2)
        return Counts(*map(int, blocks.sum(axis=0)))
