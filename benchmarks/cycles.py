"""Count a run on QEMU with the plugin in `cycles.c`, and estimate its cycles on the cores that we have a model of."""

from __future__ import annotations

import functools
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import xtensa
from onnx2c.verify.executable import Executable, Outcome, Request

_SERIAL_MISS_CYCLES = 56  # A line takes 28 clocks of a quad bus, at half the CPU's clock.
_MCA_ITERATIONS = 20
_HANDOVER_CYCLES = 200  # These are assumed for each call of NAME_run_on_cores.


class Block(NamedTuple):
    """A line of the plugin's output. All but the addresses are totals over the block's runs."""

    symbol: str
    start: int
    end: int
    runs: int
    instructions: int
    m4_cycles: int
    flash_stalls: int
    mispredicted: int
    misaligned: int
    serial_misses: int
    jumps: int  # to a block that does not follow it


Columns = dict[str, list[int]]  # for each figure, the share of each block


def counted_run(executable: Executable, requests: Sequence[Request]) -> tuple[list[Outcome], list[Block]]:
    """The blocks are those of the last request."""
    folder = executable.path.parent
    (folder / "cycles.so").write_bytes(_plugin())
    outcomes = executable.run(requests, ["-plugin", f"./cycles.so,out=blocks.txt,from={executable.board.code}"])
    lines = map(str.split, (folder / "blocks.txt").read_text().splitlines())
    return outcomes, [Block(symbol, *map(int, counts)) for symbol, *counts in lines]


@functools.cache
def _plugin() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_suffix(".c"), Path(folder, "cycles.so")
        subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        return library.read_bytes()


def time_columns(core: str, firmware: Path, blocks: Sequence[Block]) -> Columns:
    """Every core has instructions, and one with a model has cycles too."""
    columns: Columns = {"instructions": [block.instructions for block in blocks]}
    if core not in _MODELS:
        return columns
    modelled = _MODELS[core](firmware, blocks)
    jobs = [block.runs if block.symbol == "board_cores_join" else 0 for block in blocks]
    if any(jobs):  # Nothing here models two cores that wait for one flash.
        return columns | {"cycles": [n + _HANDOVER_CYCLES * k for n, k in zip(modelled["cycles"], jobs, strict=True)]}
    return columns | modelled


def _m4_cycles(firmware: Path, blocks: Sequence[Block]) -> Columns:
    return {
        "cycles": [block.m4_cycles for block in blocks],
        "cycles_with_wait_states": [block.m4_cycles + block.flash_stalls for block in blocks],
        "cycles_from_serial_flash": [block.m4_cycles + _SERIAL_MISS_CYCLES * block.serial_misses for block in blocks],
    }


def _pipeline_cycles(triple: str, core: str, missed_branch: int, firmware: Path, blocks: Sequence[Block]) -> Columns:
    """Each block takes what LLVM's model of the pipeline gives when the block is repeated."""
    command = ["llvm-objdump-19", "-d", "--no-show-raw-insn", f"--triple={triple}", f"--mcpu={core}", str(firmware)]
    listing = re.findall(r"^ *([0-9a-f]+): *\t([^@\n]*)", subprocess.check_output(command, text=True), re.MULTILINE)
    code = {int(address, 16): text for address, text in listing}
    regions = "".join(
        f"# LLVM-MCA-BEGIN {number}\n{_assembly(block, code)}\n# LLVM-MCA-END\n1:\n"
        for number, block in enumerate(blocks)
    )
    command = ["llvm-mca-19", f"-mtriple={triple}", f"-mcpu={core}", f"-iterations={_MCA_ITERATIONS}"]
    command += ["-all-views=false", "-summary-view", "-skip-unsupported-instructions=any"]
    report = subprocess.run(command, input=regions, capture_output=True, text=True).stdout
    found = re.findall(r"Region - (\d+)\s+Iterations:.*\nInstructions: +(\d+)\nTotal Cycles: +(\d+)", report)
    if not found:
        raise RuntimeError(f"llvm-mca-19 scheduled none of the code for {core}")
    scheduled = {int(number): (int(instructions), int(cycles)) for number, instructions, cycles in found}

    def cycles_of(number: int, block: Block) -> int:
        instructions, cycles = scheduled.get(number, (0, 0))
        unknown = max(block.instructions - block.runs * instructions // _MCA_ITERATIONS, 0)  # Each takes a cycle.
        return round(block.runs * cycles / _MCA_ITERATIONS) + unknown + missed_branch * block.mispredicted

    return {"cycles": [cycles_of(number, block) for number, block in enumerate(blocks)]}


def _assembly(block: Block, code: dict[int, str]) -> str:
    text = "\n".join(code[address] for address in range(block.start, block.end, 2) if address in code)
    text = re.sub(r"(0x[0-9a-f]+ )?<.*>", "1f", text)
    # A call becomes a branch, since llvm-mca would guess 100 cycles for it.
    return re.sub(r"^bl(x?)(\w\w)?\t", r"b\1\2\t", text, flags=re.MULTILINE)


def _xtensa_cycles(firmware: Path, blocks: Sequence[Block]) -> Columns:
    """Each block is one instruction there, which QEMU may have translated several times."""
    assert all(block.instructions == block.runs for block in blocks)
    runs: Counter[int] = Counter()
    jumps: Counter[int] = Counter()
    for block in blocks:
        runs[block.start] += block.runs
        jumps[block.start] += block.jumps
    cycles = xtensa.cycles(firmware, runs, jumps)
    return {"cycles": [cycles.pop(block.start, 0) for block in blocks]}


_MODELS: dict[str, Callable[[Path, Sequence[Block]], Columns]] = {
    "cortex-m4": _m4_cycles,
    "cortex-m7": functools.partial(_pipeline_cycles, "thumbv7em", "cortex-m7", 6),
    "cortex-m55": functools.partial(_pipeline_cycles, "thumbv8.1m.main", "cortex-m55", 2),
    "esp32": _xtensa_cycles,
    "esp32s3": _xtensa_cycles,
}
