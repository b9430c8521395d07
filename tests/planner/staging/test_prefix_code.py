"""The code for packed weights, against its decoder in C."""

import ctypes
import subprocess

import numpy as np
import pytest

from onnx2c.codegen.helpers import helper_source
from onnx2c.planner.staging.prefix_code import OVERREAD_BYTES, code_for

RANDOM = np.random.default_rng(0)
SIZE = 20_000


def levels(values, shares=None):
    return RANDOM.choice(values, SIZE, p=shares).astype(np.int8)


def mixed(weights):
    """As the DSP kernels store them: each halfword is the number `256 * b + a`."""
    return (256 * weights[1::2].astype(np.int16) + weights[0::2]).astype("<i2")


# With the most bits that each byte may take.
DATA = {
    "one level": (levels([5]), 1.05),
    "ternary": (levels([-1, 0, 1]), 2.05),
    "a palette of 16": (levels(RANDOM.permutation(256)[:16]), 4.15),
    "the same with borrows": (mixed(levels(np.arange(-120, 121, 16))), 4.15),
    "7 bits": (levels(np.arange(-64, 64)), 7.25),
    "pruned": (levels(np.arange(-127, 128)) * levels([0, 1], [0.8, 0.2]), 2.7),
    "noise": (levels(np.arange(256)), 8.3),
}


@pytest.fixture(scope="module")
def unpack(tmp_path_factory):
    library = tmp_path_factory.mktemp("unpack") / "unpack.so"
    macros = (
        "#include <stdint.h>\n#define static\n#define ONNX2C_NOINLINE\n#define ONNX2C_ROLLED\n#define ONNX2C_APART\n"
    )
    source = macros + helper_source("unpack", "unpack", str, 0)
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True)
    return ctypes.CDLL(library).unpack


@pytest.mark.parametrize("name", DATA)
def test_the_decoder_restores_each_block(unpack, name):
    data, most_bits = DATA[name]
    blocks = np.split(data.view(np.uint8), [4, 1000])
    code = code_for(blocks)
    table = code.table()
    for block in blocks:
        packed, out = np.pad(code.packed(block), (0, OVERREAD_BYTES)), np.zeros_like(block)
        literals = packed[-OVERREAD_BYTES:]
        unpack(out.ctypes, len(out), packed.ctypes, literals.ctypes, table.ctypes)
        np.testing.assert_array_equal(out, block)
    assert 8 * (sum(len(code.packed(block)) for block in blocks) + len(table)) / SIZE <= most_bits
