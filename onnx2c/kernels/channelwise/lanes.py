"""C expressions for one channel at a time, or for four in a Helium vector.

`number` is how many lanes count. `bounds` are a layer's, and every operation keeps a NaN.
"""

from __future__ import annotations

from onnx2c.ir.dtypes import FLOAT, INT8, DType
from onnx2c.kernels.isa.mve import FLOAT_LANES, FLOAT_REQUIRES
from onnx2c.kernels.spelling import plus
from onnx2c.target.cpu import Cpu


class ScalarLanes:
    name, requires, header, type = "plain", "", "", "float"
    width, held = 1, 8  # lanes in a variable, and variables that are summed together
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


class VectorLanes(ScalarLanes):
    name, requires, header, type = "helium", FLOAT_REQUIRES, "arm_mve.h", "float32x4_t"
    width, held = FLOAT_LANES, 4

    def tap_cycles(self, cpu: Cpu, kind: str) -> float:
        return cpu.cycles(vector_access=1 + (kind == "depthwise"), vector_float=5 if kind == "max" else 1.5)

    def splat(self, value: str) -> str:
        return f"vdupq_n_f32({value})"

    def load(self, array: str, at: int | str, number: int, dtype: DType = FLOAT) -> str:
        tail, mask = ("", "") if number == self.width else ("_z", f", vctp32q({number})")
        if dtype == FLOAT:
            return f"vldrwq{tail}_f32({array}{plus(at)}{mask})"
        return f"vcvtq_f32_s32(vldr{'b' if dtype == INT8 else 'h'}q{tail}_s32({array}{plus(at)}{mask}))"

    def store(self, array: str, at: int | str, number: int, value: str) -> str:
        tail, mask = ("", "") if number == self.width else ("_p", f", vctp32q({number})")
        return f"vstrwq{tail}_f32({array}{plus(at)}, {value}{mask})"

    def add(self, a: str, b: str) -> str:
        return f"vaddq_f32({a}, {b})"

    def multiply(self, a: str, b: str) -> str:
        return f"vmulq_f32({a}, {b})"

    def multiply_add(self, total: str, a: str, b: str) -> str:
        return f"vfmaq_f32({total}, {a}, {b})"

    def if_greater(self, a: str, b: str, then: str, otherwise: str) -> str:
        return f"vpselq_f32({then}, {otherwise}, vcmpgtq_f32({a}, {b}))"

    def maximum(self, a: str, b: str) -> str:
        return f"vpselq_f32({self.if_greater(b, a, b, a)}, {b}, vcmpeqq_f32({b}, {b}))"
