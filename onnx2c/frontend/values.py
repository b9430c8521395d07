"""What an ONNX value is while tracing."""

from __future__ import annotations

from typing import TypeAlias

from onnx2c.frontend.tensor import Tensor

Value: TypeAlias = "Tensor | list[Tensor] | None"  # a tensor, a sequence, or an optional that is empty
