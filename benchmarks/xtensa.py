"""Cycles on an ESP32 or ESP32-S3, with no waits for flash.

An instruction takes one, and one more if the next uses what it loaded or multiplied. A taken branch takes two more.
"""

from __future__ import annotations

import re
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from onnx2c.verify.xtensa.encoding import Encoding
from onnx2c.verify.xtensa.instructions import EMULATED, NATIVE

_OBJDUMP = "xtensa-lx106-elf-objdump"
_TAKEN_BRANCH_CYCLES = 2
_ACCUMULATOR = "accumulator"
_HAS_LATE_RESULT = re.compile(r"l\d|ls|ld|mul(?!a)|madd|ee\.(vld|vmul\.)|.*\.ld")
_ADDS_TO_ACCUMULATOR = re.compile(r"mula|ee\.vs?mulas")
_READS_ACCUMULATOR = re.compile(r"rsr\.acc|rur\.|ee\.(srs|srcmb|st\.qacc)")
_WRITES_NOTHING = re.compile(r"s\d|b|j|call|ss[rla]|wsr")
_ALWAYS_JUMPS = re.compile(r"j|call|ret")


class _Instruction(NamedTuple):
    mnemonic: str
    size: int
    reads: set[str]
    late: set[str]  # the results that the next instruction would wait for
    loop_bytes: int = 0  # from its start to the end of its loop


def cycles(firmware: Path, runs: Mapping[int, int], jumps: Mapping[int, int]) -> dict[int, int]:
    """For the address of each instruction: from how often it ran, and how often the next to run lay elsewhere."""
    code = _decoded(firmware, runs)
    loop_starts = {address + each.loop_bytes: address + each.size for address, each in code.items() if each.loop_bytes}
    found = {}
    for address, each in code.items():
        end = address + each.size
        following = code.get(loop_starts.get(end, end))
        waits = runs[address] if following and following.reads & each.late else 0
        taken = 0
        if _ALWAYS_JUMPS.match(each.mnemonic):
            taken = runs[address]
        elif each.mnemonic.startswith(("b", "loop")):
            taken = jumps[address]
        found[address] = runs[address] + waits + _TAKEN_BRANCH_CYCLES * taken
    return found


def _decoded(firmware: Path, addresses: Collection[int]) -> dict[int, _Instruction]:
    """The disassembler knows only the ESP8266's instructions, and would lose its place among the others."""
    dump = subprocess.check_output([_OBJDUMP, "-s", "-j.text", "-j.library", firmware], text=True)
    rows = re.findall(r"^ ([0-9a-f]+) (.{35})", dump, re.MULTILINE)
    memory = {int(address, 16): bytes.fromhex(row) for address, row in rows}
    code, others = {}, {}
    for address in addresses:
        row = address - address % 16
        data = (memory[row] + memory.get(row + 16, b""))[address - row :][:4]
        word = int.from_bytes(data, "little")
        if encoding := next((each for each in (*NATIVE, *EMULATED) if word & each.mask == each.base), None):
            code[address] = _from_table(encoding, word)
        else:
            others[address] = data[: 2 if word & 8 else 3]
    return code | _disassembled(others, firmware.with_suffix(".others")) if others else code


def _disassembled(others: Mapping[int, bytes], scratch: Path) -> dict[int, _Instruction]:
    scratch.write_bytes(b"".join(others.values()))
    command = [_OBJDUMP, "-Dz", "-bbinary", "-mxtensa", "--no-show-raw-insn", str(scratch)]
    code = {}
    lines = re.findall(r"^ *[0-9a-f]+:\t(\S+)(.*)", subprocess.check_output(command, text=True), re.MULTILINE)
    for (address, data), (mnemonic, operands) in zip(others.items(), lines, strict=True):
        registers = re.findall(r"\ba\d+", operands)
        results = 0 if _WRITES_NOTHING.match(mnemonic) else 1
        late = set(registers[:results]) if _HAS_LATE_RESULT.match(mnemonic) else set()
        code[address] = _Instruction(mnemonic, len(data), set(registers[results:]), late)
    return code


def _from_table(encoding: Encoding, word: int) -> _Instruction:
    mnemonic = encoding.mnemonic
    registers = [(field, f"{field.kind}{field.value_in(word)}") for field in encoding.fields if field.is_register]
    reads = {name for field, name in registers if field.is_read}
    written = [name for field, name in registers if field.is_written]
    late = set(written[:1]) if _HAS_LATE_RESULT.match(mnemonic) else set()
    if _ADDS_TO_ACCUMULATOR.match(mnemonic):
        late.add(_ACCUMULATOR)
    if _READS_ACCUMULATOR.match(mnemonic):
        reads.add(_ACCUMULATOR)
    loop_bytes = encoding.fields[-1].value_in(word) if mnemonic.startswith("loop") else 0
    return _Instruction(mnemonic, encoding.size, reads, late, loop_bytes)
