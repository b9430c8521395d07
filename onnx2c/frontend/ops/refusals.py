"""What has no place in firmware that runs inference, and Dropout, which does nothing there."""

from __future__ import annotations

from onnx2c.errors import CompileError
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op, refuse
from onnx2c.frontend.trace.tensor import Tensor, full
from onnx2c.ir.algebra import lift
from onnx2c.ir.dtypes import BOOL, FLOAT
from onnx2c.ir.scalar import Const

refuse("Adagrad", "Adam", "Gradient", "Momentum", domain="ai.onnx.preview.training", reason="it is for training")
refuse("Bernoulli", "Multinomial", reason="it needs random numbers")
refuse("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", reason="it needs random numbers")
refuse("ImageDecoder", reason="it decodes image files")
refuse("RegexFullMatch", reason="it needs regular expressions")


@op("Dropout")
def dropout_by_attribute(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, full(x.shape, 1, BOOL if current().opset >= 10 else x.dtype)


@op("Dropout", since=12)
def dropout(
    x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Only for inference: training_mode must be a constant false, or the ratio a constant 0."""
    if training is not None:
        is_idle = ~training.item() | (lift(0.5, FLOAT) if ratio is None else ratio.item()).eq(0)
        if not (isinstance(is_idle, Const) and is_idle.value):
            raise CompileError("in training mode it needs random numbers. Export the model for inference.")
    return x, full(x.shape, 1, BOOL)
