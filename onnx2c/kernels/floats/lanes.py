"""C expressions for one channel at a time, or for four in a Helium vector.

`number` is how many lanes count. `bounds` are a layer's, and every operation keeps a NaN.
"""

from __future__ import annotations

from onnx2c.ir.dtypes import FLOAT, INT8, DType
from onnx2c.kernels.floats import helium


class Scalars:
    name, requires, header, type = "plain", "", "", "float"
    width, held = 1, 8  # lanes in a variable, and variables that are summed together

    def splat(self, value: str) -> str:
        return value

    def load(self, array: str, at: str, number: int, dtype: DType = FLOAT) -> str:
        return f"{array}[{at}]"

    def store(self, array: str, at: str, number: int, value: str) -> str:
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


class Vectors(Scalars):
    name, requires, header, type = "helium", helium.REQUIRES, "arm_mve.h", "float32x4_t"
    width, held = helium.LANES, 4

    def splat(self, value: str) -> str:
        return f"vdupq_n_f32({value})"

    def load(self, array: str, at: str, number: int, dtype: DType = FLOAT) -> str:
        tail, mask = ("", "") if number == self.width else ("_z", f", vctp32q({number})")
        if dtype == FLOAT:
            return f"vldrwq{tail}_f32({array} + {at}{mask})"
        return f"vcvtq_f32_s32(vldr{'b' if dtype == INT8 else 'h'}q{tail}_s32({array} + {at}{mask}))"

    def store(self, array: str, at: str, number: int, value: str) -> str:
        tail, mask = ("", "") if number == self.width else ("_p", f", vctp32q({number})")
        return f"vstrwq{tail}_f32({array} + {at}, {value}{mask})"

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
