"""Helium kernels in C with intrinsics, for the loops that leave a compiler little to spoil."""

from __future__ import annotations

from onnx2c.kernels.isa.dialect import Dialect
from onnx2c.kernels.isa.mve.code import FLOAT_LANES, FLOAT_REQUIRES, Mve

INTEGERS = Dialect(Mve.name, Mve.requires, "arm_mve.h", "isa/mve/intrinsics", FLOAT_LANES, stack_bytes=96)
FLOATS = INTEGERS._replace(requires=FLOAT_REQUIRES)
