"""The FPU of the ESP32 and the ESP32-S3: 16 registers, and a fused multiply-add that starts in every cycle."""

from __future__ import annotations

from onnx2c.emit.instruction import Address, Bank, Register, Value, opcodes
from onnx2c.ir.dtypes import BFLOAT16, FLOAT, INT16, DType
from onnx2c.kernels.isa.fpu import float_bits
from onnx2c.kernels.isa.xtensa.core import CORE, Xtensa

FLOATS = Bank("float", tuple(f"f{number}" for number in range(16)))
_CONDITION = "b0"
_OPCODES = {
    **Xtensa.known,
    **opcodes("float", "add.s mul.s float.s"),
    **opcodes("float_multiply_add", "madd.s", updates=True),
    **opcodes("float_move", "mov.s wfr"),
    **opcodes("float_move", "movt.s", updates=True),
    **opcodes("float_compare", "olt.s"),
    **opcodes("float_load", "lsip"),
    **opcodes("float_store", "ssi", results=0),
}


class XtensaFpu(Xtensa):
    name = "xtensa fpu"
    banks = (CORE, FLOATS)
    known = _OPCODES

    def float_constant(self, value: float) -> Value:
        return self.compute("wfr", self.constant(float_bits(value)), bank=FLOATS)

    def take_float(self, pointer: Register, dtype: DType = FLOAT) -> Value:
        """Load a number of any type but float16 as a float, and move the pointer past it."""
        if dtype == FLOAT:
            return self.compute("lsip", Address(pointer, 0, 4), bank=FLOATS)
        number = self.load(INT16 if dtype == BFLOAT16 else dtype, Address(pointer))
        self.add(pointer, dtype.itemsize)
        if dtype == BFLOAT16:
            return self.compute("wfr", self.operate("lsl", number, 16), bank=FLOATS)
        return self.compute("float.s", number, 0, bank=FLOATS)

    def clamp(self, value: Register, bound: Register, is_low: bool) -> None:
        """A NaN stays."""
        self("olt.s", _CONDITION, *((value, bound) if is_low else (bound, value)))
        self("movt.s", value, bound, _CONDITION)
