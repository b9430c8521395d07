"""The board that stands in for an ESP32: its macros, its emulator, and the routines that it adds to libgcc."""

import subprocess

import numpy as np
import pytest

from onnx2c.target.cpu import parse_cpu
from onnx2c.verify import qemu
from onnx2c.verify.qemu import FirmwareError
from onnx2c.verify.xtensa.instructions import EMULATED, NATIVE

S3 = parse_cpu("esp32s3")

PROGRAM = """
#include <stdint.h>
#include "board.h"
int8_t data[64] __attribute__((aligned(16)));
int32_t kernel(int8_t *data);
__asm__(".text\\n .balign 4\\n kernel: entry sp, 32\\n %s\\n retw");
int main(void)
{
    board_read("data", data, sizeof data);
    board_mark();
    const int32_t result = kernel(data);
    board_mark();
    board_write("result", &result, sizeof result);
    return 0;
}
"""


def built(folder, text):
    (folder / "main.c").write_text(text)
    qemu.build(S3, [folder / "main.c"], folder / "main.elf")
    return folder / "main.elf"


def result_of(folder, assembly, data=bytes(64), options=()):
    (folder / "data").write_bytes(data)
    qemu.run(S3, built(folder, PROGRAM % assembly), options=options)
    return np.fromfile(folder / "result", np.int32)[0]


def test_a_loop_that_ends_in_an_emulated_instruction_is_right_and_counted_without_the_handler(tmp_path):
    data = np.random.default_rng(0).integers(-128, 128, 64, np.int8)
    plugin = ["-shared", "-fPIC", "-DAPI_VERSION=1", f"-DFIRST_COUNTED={qemu.board_for(S3).code}"]
    subprocess.run(["gcc", *plugin, qemu.BOARD_FOLDER / "count.c", "-o", tmp_path / "count.so"], check=True)
    squares = (
        "ee.zero.accx; movi a15, 100; loop a15, 1f; ee.vld.128.ip q7, a2, 0; ee.vmulas.s8.accx q7, q7; 1:"
        "movi a3, 0; ee.srs.accx a2, a3, 0"
    )
    found = result_of(tmp_path, squares, data.tobytes(), ["-plugin", "./count.so"])
    assert found == 100 * np.sum(data[:16].astype(int) ** 2)
    start, end = map(int, (tmp_path / "counts").read_text().split())
    assert 200 < end - start < 230


@pytest.mark.parametrize(
    ("assembly", "cause"),
    [
        ("addi a2, a2, 8; ee.vld.128.ip q0, a2, 0", "a misaligned address"),
        ("addi a2, a2, 2; l32i a2, a2, 0", "a misaligned address"),
        ("ee.vld.128.ip q0, a2, 0; ee.zero.qacc; .rept 32; ee.vmulas.s8.qacc q0, q0; .endr", "a saturated sum"),
        ("movi a2, 16; ee.vldbc.8 q0, a2; ee.vld.128.ip q0, a2, 8", "ee.vld.128.ip cannot take 8"),
        ("ee.zero.q a2", "error|Error"),
    ],
)
def test_what_the_chip_would_get_wrong_is_refused(tmp_path, assembly, cause):
    with pytest.raises(FirmwareError, match=cause):
        result_of(tmp_path, assembly, b"\x80" * 64)


def test_no_word_is_two_instructions():
    everything = [*NATIVE, *EMULATED]
    for place, one in enumerate(everything):
        for other in everything[:place]:
            assert (one.base ^ other.base) & one.mask & other.mask, (one.mnemonic, other.mnemonic)


ARITHMETIC = """
#include <stdint.h>
#include "board.h"
int main(void)
{
    static volatile double x[2];
    board_read("data", (void *)x, sizeof x);
    const float f = x[0], g = x[1];
    const int32_t i = x[0], j = x[1];
    const uint32_t u = -x[0], v = g;
    const int64_t k = (int64_t)i * 1234567891;
    const double results[] = {x[0] + x[1], x[0] - x[1], x[0] * x[1], x[0] / x[1], f + g, f - g, f * g, (float)i,
        (float)u, i / j, u / v, u % v, k, k / j, (uint64_t)-k / v, (uint64_t)-k % v};
    board_write("result", results, sizeof results);
    return 0;
}
"""


def test_the_routines_that_libgcc_lacks(tmp_path):
    x, y = -1234567.891, 77.7
    np.array([x, y]).tofile(tmp_path / "data")
    qemu.run(S3, built(tmp_path, ARITHMETIC))
    f, g, u, k = np.float32(x), np.float32(y), 1234567, 1234567 * 1234567891
    floats = [x + y, x - y, x * y, x / y, f + g, f - g, f * g, -u, u]
    integers = [-(u // 77), u // 77, u % 77, -k, -(k // 77), k // 77, k % 77]
    assert np.fromfile(tmp_path / "result").tolist() == [float(each) for each in floats + integers]
