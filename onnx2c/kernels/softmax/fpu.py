"""The Softmax of attention on a scalar FPU, whose exponentials are made by the DSP extension in half the time.

A weight is right to about 3e-7 of the row's largest. A Softmax on its own must also get small results right in
proportion, so it cannot use this.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from onnx2c.emit.function import Function, c_function
from onnx2c.emit.instruction import Address, Shifted, opcodes
from onnx2c.ir.dtypes import INT32
from onnx2c.ir.layers import Softmax
from onnx2c.ir.scalar import MOST_SUMMED_IN_ORDER
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.kernels.isa.fpu import Fpu, float_bits
from onnx2c.kernels.kernel import Kernel
from onnx2c.kernels.rowwise import rowwise_kernel
from onnx2c.kernels.templates import render
from onnx2c.target.cpu import Cpu

# 2**f - 1 for f in 0..1, from the term of f to that of f**5, with the least relative error.
_TERMS = 0.693151312, 0.240164443, 0.055799938, 0.009016995, 0.001867147
_BLOCK = 64
_FRACTION_BITS = 24  # This leaves 8 for the exponent, so the conversion saturates where a float underflows.
_OPCODES = {**Dsp.known, **Fpu.known, **opcodes("float", "vsub")}


class FpuWithDsp(Fpu):
    requires = f"{Fpu.requires} && defined(__ARM_FEATURE_DSP)"
    known = _OPCODES


def kernels(layer: Softmax, cpu: Cpu) -> Iterator[Kernel]:
    powers = unnormalized(layer.channels, cpu)
    cycles = powers.cycles + layer.channels * cpu.cycles(float_load=1, float=1, float_store=1, alu=2)
    code_bytes = 150 + powers.code_bytes
    yield rowwise_kernel("fpu softmax", "softmax/normalized.c.j2", layer, cycles, code_bytes=code_bytes, powers=powers)


def unnormalized(most: int, cpu: Cpu) -> Function:
    """The Softmax of a row, but for a factor that it leaves in `share`. That is NaN if the results would be."""
    block = most if most <= MOST_SUMMED_IN_ORDER else _BLOCK
    powers = _powers(block, cpu)
    return c_function(
        "weigh",
        ["float *row", "int32_t length", "float *share"],
        lambda unit: render("softmax/fpu.c.j2", unit=unit, powers=powers, block=block),
        code_bytes=300,
        frame_bytes=64,
        cycles=most * cpu.cycles(load=1, alu=4) + cpu.cycles(float_divide=1, alu=40),
        calls=[(powers, most / block)],
    )


def _powers(most: int, cpu: Cpu) -> Function:
    """Replaces each x of a row with 2 exp(x - sums[0]). It leaves their total in sums[0], and any NaN in sums[1]."""
    code = FpuWithDsp("powers", ["float *row", "int32_t length", "float *sums"], cpu.timing)
    row, length, sums = code.arguments
    top, factor, total, witness = "s8", "s9", "s10", "s11"
    code("vldr", top, Address(sums))
    code("vmov", factor, code.constant(float_bits(2**_FRACTION_BITS / math.log(2))))
    for register in total, witness:
        code("vmov", register, code.constant(0))
    # Each product with a fraction of 31 bits loses one, and the last gives the 23 bits of a mantissa.
    terms = [code.constant(round(term * 2 ** (24 + power))) for power, term in enumerate(_TERMS)]
    two = code.constant(float_bits(2))

    def exponentiate(count: int) -> None:
        floats = [f"s{place}" for place in range(count)]
        for place, x in enumerate(floats):
            code("vldr", x, Address(row, 4 * place))
        for mnemonic, operand in ("vsub.f32", top), ("vmul.f32", factor):
            for x in floats:
                code(mnemonic, x, x, operand)
        for x in floats:
            code("vadd.f32", witness, witness, x)
            code("vcvt.s32.f32", x, x)
        for x in floats:
            fixed = code.compute("vmov", x)
            fraction = code.operate("lsr", code.operate("lsl", fixed, 32 - _FRACTION_BITS), 1)
            value = terms[-1]
            for term in (*terms[-2::-1], two):
                value = code.compute("smmla", value, fraction, term)
            power = code.compute("add", value, Shifted(code.operate("asr", fixed, _FRACTION_BITS), "lsl", 23))
            code.store(INT32, power, Address(row, 0, 4))
            code("vmov", x, power)
        for x in floats:
            code("vadd.f32", total, total, x)

    code("cmp", code.compute("and", length, 1), 0)
    with code.skipped("beq", share=0.5):
        exponentiate(1)
    pairs = code.operate("lsr", length, 1)
    code("cmp", pairs, 0)
    with code.skipped("beq", share=0), code.loop(max(most // 2, 1)) as again:
        exponentiate(2)
        code.count(pairs, -1, again)
    code("vstr", total, Address(sums))
    code("vstr", witness, Address(sums, 4))
    return code.finish()
