"""Four float channels in a vector, for `onnx2c.kernels.channelwise`."""

from __future__ import annotations

from onnx2c.ir.dtypes import FLOAT, INT8, DType
from onnx2c.kernels.channelwise.lanes import ScalarLanes
from onnx2c.kernels.isa.mve.intrinsics import FLOATS
from onnx2c.kernels.spelling import plus
from onnx2c.target.cpu import Cpu


class VectorLanes(ScalarLanes):
    dialect = FLOATS
    type = "float32x4_t"
    held = 4

    def tap_cycles(self, cpu: Cpu, kind: str) -> float:
        return cpu.cycles(vector_access=1 + (kind == "depthwise"), vector_float=5 if kind == "max" else 1.5)

    def splat(self, value: str) -> str:
        return f"vdupq_n_f32({value})"

    def load(self, array: str, at: int | str, number: int, dtype: DType = FLOAT) -> str:
        tail, mask = ("", "") if number == FLOATS.lanes else ("_z", f", vctp32q({number})")
        if dtype == FLOAT:
            return f"vldrwq{tail}_f32({array}{plus(at)}{mask})"
        return f"vcvtq_f32_s32(vldr{'b' if dtype == INT8 else 'h'}q{tail}_s32({array}{plus(at)}{mask}))"

    def store(self, array: str, at: int | str, number: int, value: str) -> str:
        tail, mask = ("", "") if number == FLOATS.lanes else ("_p", f", vctp32q({number})")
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
