"""C expressions for one channel at a time. A vector unit overrides them for several.

`number` is how many lanes count. `bounds` are a layer's, and every operation keeps a NaN.
"""

from __future__ import annotations

from onnx2c.ir.dtypes import FLOAT, DType
from onnx2c.kernels.isa.dialect import PLAIN
from onnx2c.target.cpu import Cpu


class ScalarLanes:
    dialect = PLAIN
    type = "float"
    held = 8  # variables that are summed together
    zero, least = "0.0f", "-INFINITY"

    def tap_cycles(self, cpu: Cpu, kind: str) -> float:
        if kind == "max":
            return cpu.cycles(float_load=1, float_compare=2, alu=2, branch=0.5)
        return (
            cpu.cycles(float_load=1.5, float_multiply_add=1)
            if kind == "depthwise"
            else cpu.cycles(float_load=1, float=1)
        )

    def result_cycles(self, cpu: Cpu) -> float:
        return cpu.cycles(float_load=1, float=2, float_compare=2, float_store=1)

    def splat(self, value: str) -> str:
        return value

    def load(self, array: str, at: int | str, number: int, dtype: DType = FLOAT) -> str:
        return f"{array}[{at}]"

    def store(self, array: str, at: int | str, number: int, value: str) -> str:
        return f"{array}[{at}] = {value}"

    def add(self, a: str, b: str) -> str:
        return f"{a} + {b}"

    def multiply(self, a: str, b: str) -> str:
        return f"{a} * {b}"

    def multiply_add(self, total: str, a: str, b: str) -> str:
        return f"{total} + {a} * {b}"

    def if_greater(self, a: str, b: str, then: str, otherwise: str) -> str:
        return f"{a} > {b} ? {then} : {otherwise}"

    def maximum(self, a: str, b: str) -> str:
        return f"{b} <= {a} ? {a} : {b} > {a} ? {b} : {a} + {b}"


class Integers(ScalarLanes):
    type, held, zero, least = "int32_t", 4, "0", "INT16_MIN"

    def tap_cycles(self, cpu: Cpu, kind: str) -> float:
        return cpu.cycles(load=1, alu=1 + (kind == "max"))

    def result_cycles(self, cpu: Cpu) -> float:
        return cpu.cycles(load=1, alu=5, store=1)

    def maximum(self, a: str, b: str) -> str:
        return self.if_greater(b, a, b, a)
