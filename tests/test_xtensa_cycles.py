"""The benchmarks' model of an ESP32, on code whose cycles can be counted by hand."""

import subprocess

import pytest

from benchmarks import xtensa
from onnx2c.target.cpu import parse_cpu
from onnx2c.verify import qemu


@pytest.mark.parametrize(
    ("lines", "is_taken", "cycles"),
    [
        (["_l32i a2, a3, 0", "_add a4, a2, a2"], False, 2),
        (["_l32i a2, a3, 0", "_add a2, a3, a3"], False, 1),
        (["_mull a2, a3, a3", "_s8i a2, a4, 0"], False, 2),
        (["mulsh a2, a3, a3", "clamps a4, a2, 7"], False, 2),
        (["mula.dd.ll.ldinc m3, a2, m0, m2", "mula.dd.hh m0, m2"], False, 1),
        (["mula.dd.ll.ldinc m3, a2, m0, m2", "mula.dd.hh m0, m3"], False, 2),
        (["ee.vld.128.ip q1, a2, 16", "ee.vmulas.s8.accx q0, q1"], False, 2),
        (["ee.vmulas.s8.accx q0, q1", "ee.srs.accx a2, a3, 0"], False, 2),
        (["_bnez a2, main", "_add a2, a3, a3"], False, 1),
        (["_bnez a2, main", "_add a2, a3, a3"], True, 3),
    ],
)
def test_the_first_of_two_instructions(tmp_path, lines, is_taken, cycles):
    cpu, firmware = parse_cpu("esp32s3"), tmp_path / "main.elf"
    (tmp_path / "main.s").write_text(".global main\nmain:\n" + "\n".join(lines) + "\n")
    qemu.build(cpu, [tmp_path / "main.s"], firmware)
    listing = subprocess.check_output(["xtensa-lx106-elf-nm", firmware], text=True)
    (start,) = (int(line.split()[0], 16) for line in listing.splitlines() if line.endswith(" main"))
    assert xtensa.cycles(firmware, {start: 1, start + 3: 1}, {start: is_taken, start + 3: 0})[start] == cycles
