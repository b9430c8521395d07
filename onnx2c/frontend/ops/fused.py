"""What ONNX Runtime's optimiser fuses. Each is written as the operators that it came from, to get their kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnx2c.frontend.ops.activations import gelu, swish
from onnx2c.frontend.ops.common.choices import one_of
from onnx2c.frontend.ops.convolution import conv
from onnx2c.frontend.ops.matrix import gemm, matmul
from onnx2c.frontend.ops.normalization import layer_normalization, rms_normalization
from onnx2c.frontend.ops.pooling import max_pool
from onnx2c.frontend.ops.quantization import MICROSOFT
from onnx2c.frontend.ops.quantized_operators import channels_first
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import find_operator, op, refuse
from onnx2c.frontend.trace.sizes import require, same, same_shape
from onnx2c.frontend.trace.tensor import Tensor, build
from onnx2c.ir import algebra
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import is_float
from onnx2c.ir.scalar import Expr

# Each activation that can be fused, with its attributes in the order of `activation_params`.
ACTIVATION_PARAMETERS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ScaledTanh", "ParametricSoftplus"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}

refuse(
    *("Conv", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "Upsample"),
    *("ReorderInput", "ReorderOutput"),
    domain="com.microsoft.nchwc",
    reason="its layout is that of one processor, which the file does not name; save it with ORT_ENABLE_EXTENDED",
)


def _activated(y: Tensor, name: str, parameters: dict[str, float]) -> Tensor:
    require(is_float(y.dtype), "it needs floats")
    if not name:
        return y
    activation = find_operator("", one_of(name, ACTIVATION_PARAMETERS, "activation"), opset=1)
    assert activation
    needed = {key for key, about in activation.attributes.items() if about.default is about.empty}
    require(needed <= parameters.keys() <= set(ACTIVATION_PARAMETERS[name]), f"its parameters are not those of {name}")
    result: Tensor = activation.function(y, **parameters)
    return result


@op("FusedConv", domain=MICROSOFT, attributes_of=conv)
def fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    y, names = conv(x, w, bias, **window), ACTIVATION_PARAMETERS.get(activation, ())
    if residual:
        y += residual.reshape(same_shape(y.shape, residual.shape, "the shapes of its result and of its Z"))
    require(len(activation_params) == len(names), f"it has {len(activation_params)} activation_params")
    return _activated(y, activation, dict(zip(names, activation_params, strict=True)))


@op("NhwcFusedConv", domain=MICROSOFT, attributes_of=conv)
def nhwc_fused_conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Tensor:
    def convolved(first: Tensor) -> Tensor:
        require(not residual or residual.rank == x.rank, "its Z and its input differ in rank")
        added = residual and residual.move_axis(-1, 1)
        return fused_conv(first, w, bias, added, activation=activation, activation_params=activation_params, **window)

    return channels_first(convolved, x, channels_last=True)


@op("NhwcMaxPool", domain=MICROSOFT, attributes_of=max_pool)
def nhwc_max_pool(x: Tensor, **window: Any) -> Tensor:
    return channels_first(lambda first: max_pool(first, **window)[0], x, channels_last=True)


@op("FusedGemm", domain=MICROSOFT, attributes_of=gemm)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Tensor:
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    parameters = {
        name: value for name in ACTIVATION_PARAMETERS.get(activation, ()) if (value := given.get(name)) is not None
    }
    return _activated(gemm(a, b, c, **product), activation, parameters)


@op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    def arranged(x: Tensor, is_batch_inside: int, is_transposed: int) -> Tensor:
        require(is_float(x.dtype) and (x.rank > 2 or not is_batch_inside), "it needs floats, and a batch to transpose")
        x = x.move_axis(0, -2) if is_batch_inside else x
        return x.move_axis(-1, -2) if is_transposed and x.rank > 1 else x

    y = matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB))
    return y if alpha == 1 else y * alpha


@op("Gelu", domain=MICROSOFT)
def plain_gelu(x: Tensor) -> Tensor:
    return gelu(x)


@op("BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    return gelu(x + bias)


@op("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(x + bias if bias else x, approximate="tanh")


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return swish(x, alpha=alpha)


@op("SimplifiedLayerNormalization", attributes_of=rms_normalization)
def simplified_layer_normalization(x: Tensor, scale: Tensor, **attributes: Any) -> Tensor:
    return rms_normalization(x, scale, **attributes)


def _skip_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    is_for_training = any(port.is_needed for port in current().outputs[1:3])
    require(not is_for_training, "its mean and inv_std_var are only for training")
    return (x + bias if bias else x) + skip  # the bias first, so that the layer before can take it


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor | None, ...]:
    total = _skip_sum(x, skip, bias)
    return layer_normalization(total, scale, shift, epsilon=epsilon)[0], None, None, total


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_simplified_layer_normalization(
    x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor | None, ...]:
    total = _skip_sum(x, skip, bias)
    return rms_normalization(total, scale, epsilon=epsilon), None, None, total


@op("CDist", domain=MICROSOFT)
def distances(a: Tensor, b: Tensor, *, metric: str = "sqeuclidean") -> Tensor:
    is_squared = one_of(metric, ("sqeuclidean", "euclidean"), "metric") == "sqeuclidean"
    require(a.rank == b.rank == 2 and is_float(a.dtype), "its operands are not matrices of floats")
    depth = same(a.shape[1], b.shape[1], "the lengths of its rows")

    def element(i: Dim, j: Dim) -> Expr:
        squares = algebra.sum_over([depth], lambda k: (a[i, k] - b[j, k]) * (a[i, k] - b[j, k]))
        return squares if is_squared else algebra.apply("sqrt", squares)

    return build([a.shape[0], b.shape[0]], element)
