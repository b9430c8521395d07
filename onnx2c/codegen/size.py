"""A bound on the flash that a model's code takes at -O2 or -Os, with no compiler. A build measures it instead.

Assembly knows its own size. Each kernel and loop in C declares one for Thumb-2 with an FPU, which gets a margin for its
core. The routines of the C library are listed here.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from onnx2c.codegen.unit import TranslationUnit
from onnx2c.emit.definitions import CFunction, FunctionKind
from onnx2c.ir.algebra import combination
from onnx2c.ir.dtypes import DOUBLE, STRING, DType, is_float
from onnx2c.ir.layers import Attention, BlockedDense, Conv, Layer, MatMul, Normalization, Softmax
from onnx2c.ir.nodes import Sort
from onnx2c.ir.scalar import Apply, Expr, Reduce, walk
from onnx2c.ir.uses import parts
from onnx2c.planner.plan import Plan
from onnx2c.target.cpu import Cpu, Feature, riscv_extensions

_ALIGNMENT_BYTES = 3  # before each function and constant


class _Margins(NamedTuple):
    """The bytes that a declared byte may take: about a tenth more than GCC 12 took for any of 200 models."""

    plain: float
    soft_float: float  # in a model that computes in float, with no FPU
    assembly: float = 1.0


_THUMB2 = _Margins(1.2, 1.25)
_THUMB1 = _Margins(1.3, 1.6)
_COMPRESSED_RISCV = _Margins(1.5, 1.7, assembly=0.85)  # our figures for assembly are those before compression
_PLAIN_RISCV = _Margins(2.1, 2.4)


class _Routines(NamedTuple):
    """The bytes of a group of routines: the most that `size` gave for GCC 12 with Newlib or Picolibc."""

    thumb1: int
    thumb2: int
    other: int


_ARITHMETIC = {
    "memory": _Routines(1350, 730, 520),  # with integer division and long multiplication, where those are calls
    "long division": _Routines(1280, 970, 4780),
    "softmax": _Routines(900, 970, 1700),  # one unsigned long division
    "long conversion": _Routines(6930, 2580, 9480),
    "soft float": _Routines(2380, 1280, 3700),  # sums, products, comparisons and conversions
    "soft subtraction and division": _Routines(1500, 680, 2130),
    "double": _Routines(8090, 3120, 10240),
    "strings": _Routines(240, 870, 100),
    "errno": _Routines(1130, 1130, 0),
}
# The functions of the maths library in single precision, at most. In double they take up to twice as much.
_MATHS = {
    **dict.fromkeys(["sin", "tan"], 5900),
    **dict.fromkeys(["pow", "asinh", "acosh", "erf"], 4100),
    **dict.fromkeys(["sinh", "cosh", "atanh"], 2400),
    **dict.fromkeys(["asin", "acos", "expm1", "log1p", "exp", "log", "tanh", "sigmoid"], 1700),
    **dict.fromkeys(["atan", "rem", "sqrt"], 850),
    **dict.fromkeys(["floor", "ceil", "rint"], 300),
}
_MATHS_ON_ARM_FPU = 0.75  # the share of that which they take there, at most
_OWN_IN_SINGLE = ("exp", "log", "tanh", "sigmoid", "erf")  # these are helpers
_WITHOUT_SUBTRACTION = ("product", "mul", "min", "max", "eq", "lt", "le", "cast", "dequantize")


def code_bytes(unit: TranslationUnit, cpu: Cpu, *, uses_float: bool) -> int:
    """All but the weights and the C library."""
    margins, total = _margins(cpu), 0.0
    of_c = margins.soft_float if uses_float and _is_priced_without_fpu(cpu) else margins.plain
    for definition in unit.on_target():
        is_assembly = isinstance(definition, CFunction) and definition.kind is FunctionKind.ASSEMBLY
        total += _ALIGNMENT_BYTES + definition.uses.code_bytes * (margins.assembly if is_assembly else of_c)
    return math.ceil(total)


def _is_priced_without_fpu(cpu: Cpu) -> bool:
    """Xtensa's C was measured only with a compiler that uses none, so its bound is that of the larger code."""
    return cpu.has(Feature.XTENSA) or not cpu.has(Feature.FPU)


def _margins(cpu: Cpu) -> _Margins:
    """Nothing is known of `generic`, which is taken for a common 32-bit core."""
    if cpu.has(Feature.THUMB):
        return _THUMB2 if cpu.has(Feature.THUMB2) else _THUMB1
    if cpu.has(Feature.RISCV) and not (cpu.has(Feature.RV32IM) and "c" in riscv_extensions(cpu.name)):
        return _PLAIN_RISCV
    return _COMPRESSED_RISCV


def library_bytes(plan: Plan, cpu: Cpu) -> int:
    """The routines that the model may call. A firmware often has them already."""
    groups, functions = {"memory"}, set()
    for operation, types in _operations(plan):
        has_float, has_long = any(map(is_float, types)), any(t.kind in "iu" and t.itemsize == 8 for t in types)
        if has_long and (has_float or operation in ("div", "rem")):
            groups.add("long conversion" if has_float else "long division")
        if has_float and _is_priced_without_fpu(cpu):
            groups.add("soft float")
            if operation not in _WITHOUT_SUBTRACTION:
                groups.add("soft subtraction and division")
        if operation == "softmax":
            groups.add("softmax")
        if DOUBLE in types:
            groups.add("double")
        if STRING in types:
            groups.add("strings")
        operation = "sin" if operation == "cos" else operation  # they share nearly all their code
        if has_float and operation in _MATHS and (DOUBLE in types or operation not in _OWN_IN_SINGLE):
            functions.add((operation, DOUBLE in types))
    if functions:
        groups.add("errno")
    family = "thumb2" if cpu.has(Feature.THUMB2) else "thumb1" if cpu.has(Feature.THUMB) else "other"
    arithmetic: int = sum(getattr(_ARITHMETIC[group], family) for group in groups)
    maths = sum(_MATHS[operation] * (2 if is_double else 1) for operation, is_double in functions)
    is_arm_with_fpu = cpu.has(Feature.THUMB2) and cpu.has(Feature.FPU)
    return arithmetic + (math.ceil(maths * _MATHS_ON_ARM_FPU) if is_arm_with_fpu else maths)


def _operations(plan: Plan) -> Iterator[tuple[str, tuple[DType, ...]]]:
    """The arithmetic of a model, each with the types that it takes and gives."""
    graph = plan.program.graph
    for expr in walk(*(part for part in parts(graph.nodes) if isinstance(part, Expr))):
        if isinstance(expr, Apply):
            yield expr.operation, (expr.dtype, expr.operands[0].dtype)
        elif isinstance(expr, Reduce):
            yield combination(expr), (expr.body.dtype,)
    for node in graph.walk():
        if isinstance(node, Conv | BlockedDense | MatMul) and is_float(node.source.dtype):
            yield "product", (node.source.dtype,)
        elif isinstance(node, Layer | Sort) and is_float(node.source.dtype):
            yield "sqrt" if isinstance(node, Normalization) else "add", (node.source.dtype,)
        elif isinstance(node, Softmax | Attention):
            yield "softmax", ()
