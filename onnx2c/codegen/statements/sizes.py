"""The bytes of code that each part of a loop declares as it is written, for Thumb-2 with an FPU.

The figures count the instructions of each part, with its small helpers inlined. `codegen/size.py` adds the margin.
"""

from __future__ import annotations

from onnx2c.ir import dims
from onnx2c.ir.dims import Binary, Dim
from onnx2c.ir.dtypes import STRING, DType, bits, is_float, is_narrow_float
from onnx2c.ir.scalar import Apply, Const, Expr, Load, Select

LOOP = 14
BRANCH = 10
MOVE = 48
ARGUMENT = 6
VECTOR_STEP = 2  # to find its address, or to load its constant
VECTOR_INSTRUCTION = 6

_INSTRUCTION = 3  # some take two bytes, and some four
_CALL = 12
_NARROW_FLOAT = 120  # a conversion to or from one
_ON_INTEGERS = {"min": 8, "max": 8, "div": 20, "rem": 24, "pow": 60, "shl": 12, "shr": 8, "abs": 8, "plus_high32": 8}
_ON_FLOATS = {
    **dict.fromkeys(["add", "sub", "mul", "div", "neg", "abs", "bitcast"], 4),
    **dict.fromkeys(["eq", "lt", "le", "dequantize"], 14),
    **dict.fromkeys(["min", "max", "sqrt", "cast"], 28),
    **dict.fromkeys(["exp", "sigmoid", "tanh", "log"], 120),
    "quantize": 72,
}


def of_access(dtype: DType) -> int:
    """A load or a store of one element."""
    if dtype == STRING:
        return _CALL
    return 48 if bits(dtype) < 8 else _INSTRUCTION * _words(dtype)


def of_expression(expr: Expr) -> int:
    """The bytes of code for one operation, without those of its operands."""
    if isinstance(expr, Const):
        return _INSTRUCTION * _words(expr.dtype)
    if isinstance(expr, Load):
        return of_access(expr.dtype)
    if isinstance(expr, Select):
        return BRANCH
    if not isinstance(expr, Apply):
        return 0
    types = expr.dtype, expr.operands[0].dtype
    if STRING in types:
        return 3 * _CALL
    if any(map(is_narrow_float, types)):
        return _NARROW_FLOAT
    if any(map(is_float, types)):
        return _ON_FLOATS.get(expr.operation, _CALL) * max(map(_words, types))
    return _ON_INTEGERS.get(expr.operation, _INSTRUCTION) * max(map(_words, types))


def of_formula(dim: Dim) -> int:
    size = 0
    for monomial in dims.terms(dim):
        size += _INSTRUCTION * len(monomial)
        for atom in monomial:
            if isinstance(atom, Binary):
                size += BRANCH + of_formula(atom.left) + of_formula(atom.right)
    return size


def _words(dtype: DType) -> int:
    return 2 if dtype.itemsize == 8 else 1
