"""What an ONNX value is while tracing."""

from __future__ import annotations

from typing import TypeAlias

from onnx2c.errors import CompileError
from onnx2c.frontend.tensor import Tensor

Value: TypeAlias = "Tensor | list[Tensor] | None"  # a tensor, a sequence, or an optional that is empty


def as_tensor(value: Value, what: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise CompileError(f"{what} must be a tensor. Export the model without sequences and optionals there.")
    return value


def tensors_in(value: Value) -> list[Tensor]:
    return value if isinstance(value, list) else [] if value is None else [value]
