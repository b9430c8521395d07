"""Build C for a Cortex-M, and run it on QEMU. The program's side of this is `board/board.h`."""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from onnx2c.errors import CompileError
from onnx2c.target.cpu import Cpu, Feature

BOARD_FOLDER = Path(__file__).parent / "board"
GCC, SIZE, QEMU = "arm-none-eabi-gcc", "arm-none-eabi-size", "qemu-system-arm"
STACK_BYTES = 256 << 10

_DEBIAN_PACKAGES = {
    GCC: "gcc-arm-none-eabi and libnewlib-arm-none-eabi",
    SIZE: "binutils-arm-none-eabi",
    QEMU: "qemu-system-arm",
}
_LINK = ("-nostartfiles", "--specs=nosys.specs", "-Wl,--gc-sections")
_STATUSES = {98: "could not read or write one of its files", 99: "ended in a CPU fault"}


class FirmwareError(CompileError):
    """The program could not be built, or did not run to its end."""


@dataclass(frozen=True)
class Board:
    machine: str
    boot: int = 0
    code: int = 0x400
    code_bytes: int = (4 << 20) - 0x400
    data: int = 0x2000_0000
    data_bytes: int = 4 << 20


_M3, _M4, _M7 = Board("mps2-an385"), Board("mps2-an386"), Board("mps2-an500")
_M33 = Board("mps2-an505", boot=0x1000_0000, code=0x1000_0400, data=0x3800_0000)
_M55 = Board("mps3-an547", code=0x6000_0000, code_bytes=256 << 20, data=0x2100_0000)

# A core that QEMU has no roomy board for runs on a larger one with the same instructions.
BOARDS = {
    **dict.fromkeys(["cortex-m0", "cortex-m0plus", "cortex-m1", "cortex-m3"], _M3),
    "cortex-m4": _M4,
    "cortex-m7": _M7,
    **dict.fromkeys(["cortex-m23", "cortex-m33", "cortex-m35p"], _M33),
    **dict.fromkeys(["cortex-m52", "cortex-m55", "cortex-m85"], _M55),
}


def board_for(cpu: Cpu) -> Board:
    core = cpu.name.split("+")[0]
    if core not in BOARDS:
        raise FirmwareError(f"QEMU has no board for the CPU '{cpu.name}'. Use one of: {', '.join(BOARDS)}.")
    return BOARDS[core]


def cpu_flags(cpu: Cpu) -> list[str]:
    # "soft" would turn Helium off too.
    abi = "hard" if cpu.has(Feature.FPU) else "softfp" if cpu.has(Feature.MVE) else "soft"
    return ["-mthumb", f"-mcpu={cpu.name}", f"-mfloat-abi={abi}"]


def build(cpu: Cpu, sources: Sequence[Path], firmware: Path, flags: Sequence[str] = ("-O2",)) -> None:
    """Compile C files or objects, one of which defines `main`, into the ELF file `firmware`."""
    board = board_for(cpu)
    memory = {
        "BOOT": board.boot,
        "CODE": board.code,
        "CODE_BYTES": board.code_bytes,
        "DATA": board.data,
        "DATA_BYTES": board.data_bytes,
        "STACK_BYTES": STACK_BYTES,
    }
    command = [f"-I{BOARD_FOLDER}", *_LINK]
    command += [f"-Wl,--defsym=BOARD_{name}={value}" for name, value in memory.items()]
    command += [f"-T{BOARD_FOLDER / 'link.ld'}", str(BOARD_FOLDER / "startup.c"), *map(str, sources)]
    _gcc(cpu, flags, [*command, "-lm", "-o", str(firmware)])


def compile_object(cpu: Cpu, source: Path, flags: Sequence[str]) -> Path:
    _gcc(cpu, flags, ["-c", str(source), "-o", str(source.with_suffix(".o"))])
    return source.with_suffix(".o")


def flash_bytes(cpu: Cpu, code: Path, roots: Sequence[str], flags: Sequence[str]) -> int:
    """What the functions `roots` of an object take in flash, with all that they need from it and the libraries."""
    alone = code.with_suffix(".alone")
    command = [*_LINK, "-Wl,--unresolved-symbols=ignore-all", f"-Wl,-e,{roots[0]}", *(f"-Wl,-u,{r}" for r in roots)]
    _gcc(cpu, flags, [*command, str(code), "-lm", "-o", str(alone)])
    listing = subprocess.run([_tool(SIZE), alone], capture_output=True, text=True, check=True).stdout
    text, data = listing.splitlines()[1].split()[:2]
    return int(text) + int(data)


def _gcc(cpu: Cpu, flags: Sequence[str], arguments: Sequence[str]) -> None:
    own = [flag for flag in flags if not flag.endswith("nosys.specs")]  # GCC refuses it twice
    command = [_tool(GCC), *cpu_flags(cpu), "-ffunction-sections", "-fdata-sections", *own, *arguments]
    built = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if built.returncode:
        raise FirmwareError(f"{GCC} could not build the program for {cpu.name}:\n{built.stderr.strip()}")


def run(cpu: Cpu, firmware: Path, timeout_seconds: float = 300, options: Sequence[str] = ()) -> None:
    """The program's files are those in the folder of `firmware`. Its `main` must return 0. `options` go to QEMU."""
    command = [_tool(QEMU), "-M", board_for(cpu).machine, "-display", "none", "-serial", "none", "-monitor", "none"]
    command += ["-nic", "none", "-semihosting", *options, "-kernel", firmware.name]
    try:
        ran = subprocess.run(command, cwd=firmware.parent, timeout=timeout_seconds, capture_output=True, text=True)
    except subprocess.TimeoutExpired:
        raise FirmwareError(f"the program did not end on QEMU within {timeout_seconds:g} seconds.") from None
    if ran.returncode:
        cause = _STATUSES.get(ran.returncode, f"exited with status {ran.returncode}:\n{ran.stderr.strip()}")
        raise FirmwareError(f"the program for {cpu.name} on QEMU {cause}")


def _tool(name: str) -> str:
    if path := shutil.which(name):
        return path
    raise FirmwareError(f"{name} is not on PATH. Install it; Debian and Ubuntu have it in {_DEBIAN_PACKAGES[name]}.")
