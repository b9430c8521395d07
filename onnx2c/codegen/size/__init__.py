"""An estimate of the flash that generated C takes at -O2, with what it needs of the libraries, and with no compiler.

`census` counts what each function does. `table.json` has the bytes that each such thing costs on each kind of core, and
the sizes of the library's routines. `scripts/fit_code_sizes.py` measures both.
"""

from __future__ import annotations

import functools
import json
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnx2c.codegen.size.census import census
from onnx2c.target.cpu import Cpu, Feature, riscv_extensions

TABLE = Path(__file__).with_name("table.json")
ALWAYS_CALLED = ("memcpy", "memmove", "memset")  # compilers turn loops into these


def code_bytes(code: str, cpu: Cpu) -> int:
    """`code` is the file, with or without its weights, which are not counted."""
    figures, counts = _table()[kind_of(cpu)], sum(census(code).values(), Counter[str]())
    own = sum(count * figures["bytes"].get(thing, 0) for thing, count in counts.items())
    return math.ceil(float(own * figures["margin"])) + library_bytes(figures["library"], counts)


def library_bytes(library: Iterable[tuple[int, str]], things: Iterable[str]) -> int:
    """`library` has the size of each part, and the routines and operations that bring it in."""
    used = {*things, *ALWAYS_CALLED}
    return sum(size for size, users in library if used.intersection(users.split()))


def kind_of(cpu: Cpu) -> str:
    """The CPU that was measured for this one. Nothing is known of `generic`, which gets a common 32-bit core."""
    if cpu.has(Feature.THUMB2):
        has_fpu = cpu.has(Feature.FPU)
        return "cortex-m55" if has_fpu and cpu.has(Feature.MVE) else "cortex-m4" if has_fpu else "cortex-m3"
    if cpu.has(Feature.THUMB):
        return "cortex-m0plus"
    if cpu.has(Feature.RISCV) and not (cpu.has(Feature.RV32IM) and "c" in riscv_extensions(cpu.name)):
        return "rv32i"
    return "rv32imafc" if cpu.has(Feature.FPU) else "rv32imc"


@functools.cache
def _table() -> dict[str, Any]:
    return dict(json.loads(TABLE.read_text("utf-8")))
