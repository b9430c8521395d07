"""The inner loops of the shared kernels. Each stores the sums of `count` channels, four at a time."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from onnx2c.emit.function import Function
from onnx2c.emit.instruction import Address, Register, Shifted, Value
from onnx2c.ir.dtypes import INT32
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.target.timing import Timing

TIMED_STEPS = 16  # a function's `cycles` are for four channels, and so many passes of its inner loop


@cache
def conv_function(timing: Timing) -> Function:
    """The products of a patch with filters that follow each other. `size` is that of each, in whole words of bytes."""
    parameters = ["int32_t *sums", "const int8_t *patch", "const int8_t *filters", "int32_t size", "int32_t count"]
    code = Dsp("conv_sums", parameters, timing)
    _, patch, weights, size, _ = code.arguments
    end, three_sizes = code.operate("add", patch, size), code.operate("add", size, Shifted(size, "lsl", 1))
    with _each_four(code) as (inputs, totals):
        with _each_step(code, inputs, weights, end, 4):
            word = code.load_word(Address(inputs))
            halves = [code.widen(word, odd) for odd in (0, 1)]
            offsets: list[int | Register | Shifted] = [0, size, Shifted(size, "lsl", 1), three_sizes]
            for total, offset in zip(totals, offsets, strict=True):
                factors = code.load_word(Address(weights, offset))
                for odd in 0, 1:
                    code("smlad", total, halves[odd], code.widen(factors, odd), total)
        code.add(weights, three_sizes)
    return code.finish()


@cache
def depthwise_function(timing: Timing) -> Function:
    """`taps` point at the pixels of a window, and are even in number. Two taps of two channels make a weight word."""
    parameters = ["int32_t *sums", "const int8_t *const *taps", "const int8_t *weights", "int32_t channel"]
    code = Dsp("depthwise_sums", [*parameters, "int32_t count", "int32_t tap_count"], timing)
    _, taps, weights, channel, _, tap_count = code.arguments
    end = code.operate("add", taps, Shifted(tap_count, "lsl", 2))
    with _each_four(code) as (inputs, totals):
        with _each_step(code, inputs, weights, end, 8):
            first, second = (code.load_word(Address(code.load_word(Address(inputs, at)), channel)) for at in (0, 4))
            for half, word in enumerate(code.interleave(first, second)):
                factors = code.load_word(Address(weights, 4 * half))
                for odd, total in enumerate(totals[2 * half : 2 * half + 2]):
                    code("smlad", total, code.widen(word, odd), code.widen(factors, odd), total)
        code.add(channel, 4)
    return code.finish()


@contextmanager
def _each_four(code: Dsp) -> Iterator[tuple[Value, list[Value]]]:
    next_sums, first_input, channels_left = (code.stored(code.arguments[place]) for place in (0, 1, 4))
    with code.loop(1) as again:
        totals = [code.constant(0) for _ in range(4)]
        yield code.load_word(first_input), totals
        sums = code.load_word(next_sums)
        for total in totals:
            code.store(INT32, total, Address(sums, 0, 4))
        code.store(INT32, sums, next_sums)
        code.store(INT32, code.compute("subs", code.load_word(channels_left), 4), channels_left)
        code("bgt", again)


@contextmanager
def _each_step(code: Dsp, inputs: Register, weights: Register, end: Register, step: int) -> Iterator[None]:
    with code.loop(TIMED_STEPS) as again:
        yield
        code.add(inputs, step)
        code.add(weights, step)
        code.branch_if_unequal(inputs, end, again)
