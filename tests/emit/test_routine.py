"""The builder of assembly: its allocator, its scheduler and its count of cycles."""

import pytest

from onnx2c.emit.instruction import Address, Unfit
from onnx2c.ir.dtypes import INT32
from onnx2c.kernels.isa.dsp import Dsp
from onnx2c.target.timing import CORTEX_M4, CORTEX_M7


class Listing:
    def assembly(self, hint, parameters, directives, write, code_bytes):
        return write()


def mnemonics(code):
    return " ".join(line.split()[0] for line in code.finish().define(Listing())[1:-1])


def sum_of_loads(timing, words, held=0):
    """`held` other values are live throughout."""
    code = Dsp("sum", ["int32_t *words"], timing)
    (pointer,) = code.arguments
    others = [code.constant(number) for number in range(held)]
    with code.loop(1):
        total = code.load_word(Address(pointer))
        for place in range(1, words):
            total = code.operate("add", total, code.load_word(Address(pointer, 4 * place)))
        code.store(INT32, total, Address(pointer))
    for other in others:
        code.store(INT32, other, Address(pointer))
    return code


def test_loads_are_grouped_as_far_as_registers_allow():
    assert "ldr ldr ldr ldr add add add" in mnemonics(sum_of_loads(CORTEX_M4, 4))
    assert "ldr ldr add ldr add ldr add" in mnemonics(sum_of_loads(CORTEX_M4, 4, held=11))
    with pytest.raises(Unfit):
        sum_of_loads(CORTEX_M4, 4, held=12).finish()


def test_a_load_never_passes_a_store_to_its_address():
    code = Dsp("swap", ["int32_t *word", "int32_t value"], CORTEX_M4)
    pointer, value = code.arguments
    old = code.load_word(Address(pointer))
    code.store(INT32, value, Address(pointer))
    code.store(INT32, code.operate("add", old, code.load_word(Address(pointer))), Address(pointer, 4))
    assert mnemonics(code) == "ldr str ldr add str"


def test_a_loop_counts_its_body_each_time():
    def cycles(trips):
        code = Dsp("loop", ["int32_t *words"], CORTEX_M4)
        with code.repeat(trips):
            words = [code.load_word(Address(code.arguments[0], at)) for at in (0, 4)]
            code.store(INT32, code.operate("add", *words), Address(code.arguments[0]))
        return code.finish().cycles

    assert cycles(11) - cycles(10) == (2 + 1) + 1 + 1 + 1 + (1 + 2)


def test_the_m7_loads_beside_its_multiplies():
    code = Dsp("dot", ["int32_t *words"], CORTEX_M7)
    (pointer,), total = code.arguments, code.constant(0)
    for place in range(100):
        word = code.load_word(Address(pointer, 4 * place))
        code("smlad", total, word, word, total)
    code.store(INT32, total, Address(pointer))
    assert 100 < code.finish().cycles < 115


def test_blocks_of_one_form_keep_their_own_constants():
    def stores(offset):
        code = Dsp("store", ["int32_t *words", "int32_t value"], CORTEX_M4)
        code.store(INT32, code.arguments[1], Address(code.arguments[0], offset))
        return code.finish().define(Listing())[1]

    assert [stores(8), stores(12)] == ["str r1, [r0, #8]", "str r1, [r0, #12]"]


def test_a_block_waits_for_what_the_one_before_left_under_way():
    def cycles(is_product_used):
        code = Dsp("wait", ["int32_t *words", "int32_t value"], CORTEX_M7)
        pointer, value = code.arguments
        product = code.multiply(value, value)
        code.fence()
        code.store(INT32, code.operate("add", product if is_product_used else value, 1), Address(pointer))
        code.fence()
        code.store(INT32, product, Address(pointer, 4))
        code.store(INT32, value, Address(pointer, 8))
        return code.finish().cycles

    assert cycles(is_product_used=True) > cycles(is_product_used=False)
