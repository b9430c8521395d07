"""The inner loops of the shared kernels. Each stores the sums of some channels, four at a time."""

from __future__ import annotations

from functools import cache

from onnx2c.kernels.dsp.assembly import Function, registers_except
from onnx2c.kernels.dsp.block import Block, Value, scheduled

CONV_PARAMETERS = "int32_t *sums, const int8_t *patch, const int8_t *filters, int32_t size, int32_t count"
DEPTHWISE_PARAMETERS = (
    "int32_t *sums, const int8_t *const *taps, const int8_t *weights, int32_t channel, int32_t count, int32_t tap_count"
)
INPUTS, WEIGHTS, INPUTS_END = "r1", "r2", "lr"
SUMS = "r8", "r9", "r10", "r11"
SUMS_SLOT, INPUTS_SLOT, FRAME_BYTES = 0, 4, 8
EACH_FOUR, EACH_INPUT = "1", "2"  # labels


@cache
def conv_function() -> Function:
    """The products of a patch with filters of `size` bytes that follow each other. It reads whole words of each."""
    size, three_sizes = "r3", "r12"
    code = _opening()
    code(f"add {INPUTS_END}, {INPUTS}, {size}", f"add {three_sizes}, {size}, {size}, lsl #1")
    _start_four(code)
    with scheduled(code, registers_except(INPUTS, WEIGHTS, INPUTS_END, size, three_sizes, *SUMS)) as block:
        word = block.load(INPUTS, 0)
        inputs = [block.widen(word, odd) for odd in (0, 1)]
        offsets: list[int | str] = [0, size, f"{size}, lsl #1", three_sizes]
        for total, offset in zip(SUMS, offsets, strict=True):
            weights = block.load(WEIGHTS, offset)
            for odd in 0, 1:
                block.accumulate("smlad", inputs[odd], block.widen(weights, odd), total=total)
    _next_inputs(code, 4)
    code.load("r0", INPUTS_SLOT)
    code(f"sub r0, {INPUTS}, r0", f"sub {WEIGHTS}, {WEIGHTS}, r0", f"add {WEIGHTS}, {WEIGHTS}, {size}, lsl #2")
    return _closing(code)


@cache
def depthwise_function() -> Function:
    """`taps` point at the pixels of a window, and are even in number. Two taps of two channels make a weight word."""
    channel = "r3"
    code = _opening()
    code.load("r0", code.stack_bytes + 4)
    code(f"add {INPUTS_END}, {INPUTS}, r0, lsl #2")
    _start_four(code)

    def add_two_channels(block: Block, inputs: Value, half: int) -> None:
        weights = block.load(WEIGHTS, 4 * half)
        for odd in 0, 1:
            block.accumulate("smlad", block.widen(inputs, odd), block.widen(weights, odd), total=SUMS[2 * half + odd])

    with scheduled(code, registers_except(INPUTS, WEIGHTS, INPUTS_END, channel, *SUMS)) as block:
        first, second = (block.load(block.load(INPUTS, offset), channel) for offset in (0, 4))
        for half, inputs in enumerate(block.interleave(first, second)):
            add_two_channels(block, inputs, half)
    _next_inputs(code, 8)
    code.add(channel, 4)
    return _closing(code)


def _opening() -> Function:
    code = Function(FRAME_BYTES)
    code.store("r0", SUMS_SLOT)
    code.store(INPUTS, INPUTS_SLOT)
    return code


def _start_four(code: Function) -> None:
    code.place(EACH_FOUR)
    code.load(INPUTS, INPUTS_SLOT)
    code(*(f"mov {total}, #0" for total in SUMS))
    code.place(EACH_INPUT)


def _next_inputs(code: Function, step: int) -> None:
    code(f"adds {INPUTS}, #{step}", f"adds {WEIGHTS}, #{step}", f"cmp {INPUTS}, {INPUTS_END}", f"blo {EACH_INPUT}b")


def _closing(code: Function) -> Function:
    count_slot = code.stack_bytes  # the fifth argument
    code.load("r0", SUMS_SLOT)
    code.load("r4", count_slot)
    code(f"stm r0!, {{{', '.join(SUMS)}}}", "subs r4, #4")
    code.store("r0", SUMS_SLOT)
    code.store("r4", count_slot)
    code(f"bgt {EACH_FOUR}b")
    code.leave()
    return code
