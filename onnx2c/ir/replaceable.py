"""Constants that a weights file may replace. The compiler knows their values, but no choice that shapes the C may.

A replaceable scalar is a `Load`, so the algebra folds nothing into it. Where code cannot serve every value, its maker
calls `assume`, and then goes on as if that held.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import Array, DType
from onnx2c.ir.evaluate import Evaluator
from onnx2c.ir.nodes import Origin
from onnx2c.ir.scalar import Const, Expr, Load
from onnx2c.ir.views import constant_view

MOST_WORST_SUM = 2**30  # which leaves the other half of 32 bits to a bias
MAY_OVERFLOW = "a sum could overflow 32 bits. Give it a smaller bias, or a greater scale for its result"
_IS_WAIVED = ContextVar("is_waived", default=False)


def replaceable(values: Any, dtype: DType, at: Dim = 0) -> Load:
    """A new one, or the element `at` of a new table."""
    return Load(constant_view(np.asarray(values).astype(dtype), is_replaceable=True).buffer, at)


def reads_replaceable(*exprs: Expr) -> bool:
    return any(buffer.is_replaceable for expr in exprs for buffer in expr.buffers)


def value_of(expr: Expr) -> Array | None:
    """Of a constant, or of a scalar that only a weights file can change."""
    if isinstance(expr, Const):
        return expr.value
    is_known = (
        not expr.variables and expr.buffers and all(b.is_replaceable and b.data is not None for b in expr.buffers)
    )
    return Evaluator().tabulate([], expr) if is_known else None


def assume(holds: object, origin: Origin, fault: str) -> None:
    """`fault` says what is wrong with this model's values, and the remedy."""
    if not holds and not _IS_WAIVED.get():
        raise CompileError(
            f"--weights-file cannot serve the values of {printable(origin.operator)} node {quoted(origin.name)}: "
            f"{fault}, or compile without --weights-file."
        )


@contextlib.contextmanager
def assumptions_waived() -> Iterator[None]:
    """For made-up values, which never run."""
    token = _IS_WAIVED.set(True)
    try:
        yield
    finally:
        _IS_WAIVED.reset(token)
