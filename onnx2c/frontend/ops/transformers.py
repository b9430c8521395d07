"""The blocks of a transformer that ONNX Runtime's optimiser fuses, and that its quantiser then rewrites."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes

from onnx2c.frontend.ops.integer_products import matmul_integer_to_float
from onnx2c.frontend.ops.matrix import matmul
from onnx2c.frontend.ops.normalization import layer_normalization
from onnx2c.frontend.ops.quantization import MICROSOFT, dequantize_linear
from onnx2c.frontend.ops.slicing import concat, part, parts
from onnx2c.frontend.ops.softmax import softmax
from onnx2c.frontend.trace.builder import current
from onnx2c.frontend.trace.registry import op
from onnx2c.frontend.trace.sizes import require, same, same_shape, static
from onnx2c.frontend.trace.tensor import Tensor, build, elementwise, full, reduce_axes
from onnx2c.frontend.trace.values import as_tensor
from onnx2c.ir import algebra, dims
from onnx2c.ir.algebra import apply, cast, select
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import INT32, is_float, is_integer
from onnx2c.ir.scalar import Expr


@dataclass(frozen=True, kw_only=True)
class _Heads:
    """The attributes that all forms of attention have. Tensors are [batch, heads, positions, depth]."""

    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: int = 0

    def split(self, x: Tensor) -> Tensor:
        require(x.rank == 3 and is_float(x.dtype), "its queries, keys and values must be floats of rank 3")
        width = static(x.shape[2], "the hidden size")
        require(width >= self.num_heads > 0 == width % self.num_heads, f"{width} features cannot fill its heads")
        return x.reshape([*x.shape[:2], self.num_heads, width // self.num_heads]).move_axis(2, 1)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, bias: Tensor | None, past: Dim
    ) -> Tensor:
        """The first `past` of the keys are from earlier runs."""
        depth = static(query.shape[3], "the size of a head")
        scores = matmul(query, key.move_axis(3, 2)) * (self.scale or 1 / math.sqrt(depth))
        shape = scores.shape
        if mask:
            scores += _visible(mask, scores).map(lambda e: select(e, algebra.zero(query.dtype), self.mask_filter_value))
        if bias:
            scores += bias
        same_shape(shape, scores.shape, "the shapes of its scores and of its masks")
        if self.unidirectional:
            scores = _causal(scores, past)
        y = matmul(softmax(scores), value).move_axis(1, 2)
        return y.reshape([*y.shape[:2], y.shape[2] * y.shape[3]])

    def of_projections(
        self, joined: Tensor, widths: Sequence[int], mask: Tensor | None, past: Tensor | None, bias: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """`joined` holds the queries, the keys and the values side by side. Gives the result, and the next `past`."""
        require(joined.rank == 3 and len(widths) in (0, 3), "it needs an input of rank 3, and three hidden sizes")
        query, key, value = map(self.split, parts(joined, 2, widths or [joined.shape[2] // 3] * 3))
        fresh = key.shape[2]
        if past:
            require(past.rank == 5 and past.shape[0] == 2, "its past does not hold keys and values")
            earlier = (part(past, 0, k, 1).reshape(past.shape[1:]) for k in (0, 1))
            key, value = (concat(*pair, axis=2) for pair in zip(earlier, (key, value), strict=True))
        present = None
        if any(port.is_needed for port in current().outputs[1:]):
            present = concat(*(x.reshape([1, *x.shape]) for x in (key, value)), axis=0)
        return self.attend(query, key, value, mask, bias, key.shape[2] - fresh), present


def _causal(scores: Tensor, past: Dim) -> Tensor:
    """As in ONNX Runtime, a later key gets the least finite score, and the last query sees every key."""
    queries, keys = scores.shape[2:]
    least = float(ml_dtypes.finfo(scores.dtype).min)

    def element(n: Dim, head: Dim, query: Dim, key: Dim) -> Expr:
        is_seen = apply("le", key, query + past)
        if not dims.at_most(keys, queries + past):
            is_seen |= apply("eq", query, queries - 1)
        return select(is_seen, scores[n, head, query, key], least)

    return build(scores.shape, element)


def _visible(mask: Tensor, scores: Tensor) -> Tensor:
    """Whether a key is seen, to be broadcast against the scores. A mask of rank 1 holds ends, and perhaps starts."""
    batch, _, _, keys = scores.shape
    require(is_integer(mask.dtype) and 1 <= mask.rank <= 3, "its mask must be integers of rank 1, 2 or 3")
    if mask.rank > 1:
        return mask.reshape([mask.shape[0], *[1] * (4 - mask.rank), *mask.shape[1:]]).map(lambda e: e > 0)
    has_starts = mask.size == 2 * batch
    same(mask.size, batch * (1 + has_starts), "the length of its mask and its batch")

    def element(n: Dim, _: Dim, __: Dim, k: Dim) -> Expr:
        return (mask[n] > k) & (mask[batch + n] <= k) if has_starts else mask[n] > k

    return build([batch, 1, 1, keys], element)


@op("Attention", domain=MICROSOFT, attributes_of=_Heads)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    attention_bias: Tensor | None = None,
    *,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    **heads: Any,
) -> tuple[Tensor, Tensor | None]:
    """In `com.microsoft`, not with `do_rotary`, a shared buffer for the past, or a mask of rank 4."""
    require(not do_rotary and not past_present_share_buffer, "do_rotary and a shared buffer are not implemented")
    joined = matmul(x, weights)
    return _Heads(**heads).of_projections(
        joined + bias if bias else joined, qkv_hidden_sizes, mask, past, attention_bias
    )


@op("QAttention", domain=MICROSOFT, attributes_of=_Heads)
def quantized_attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
    **heads: Any,
) -> tuple[Tensor, Tensor | None]:
    joined = matmul_integer_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _Heads(**heads).of_projections(joined, (), mask, past, None)


@op("MultiHeadAttention", domain=MICROSOFT, attributes_of=_Heads)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    attention_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    """The queries, keys and values must be separate inputs, and the past must not share a buffer."""
    heads, operands = _Heads(**attributes), [query, key, value]
    require(query.rank == 3 <= key.rank == value.rank <= 4, "its queries, keys and values are packed together")
    if bias:
        widths = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in operands]
        shifts = parts(bias.reshape([bias.size]), 0, widths)
        operands = [x + shift if x.rank == 3 else x for x, shift in zip(operands, shifts, strict=True)]
    query, key, value = (heads.split(x) if x.rank == 3 else x for x in operands)
    fresh = key.shape[2]
    if past_key and past_value:
        key, value = concat(past_key, key, axis=2), concat(past_value, value, axis=2)
    return heads.attend(query, key, value, mask, attention_bias, key.shape[2] - fresh), key, value


def _rows(table: Tensor, ids: Tensor) -> Tensor:
    require(table.rank == ids.rank == 2 and is_integer(ids.dtype), "it needs tables, and integer ids of rank 2")
    count, width = table.shape
    return build([*ids.shape, width], lambda n, k, c: table[algebra.checked_index(ids[n, k], count, negative=False), c])


def _embedded(
    terms: Sequence[Tensor], scale: Tensor, shift: Tensor, mask: Tensor | None, epsilon: float
) -> tuple[Tensor, ...]:
    total = elementwise(lambda first, *rest: sum(rest, first), *terms)
    if mask:
        require(mask.rank == 2, f"its mask has rank {mask.rank}, not 2")
        lengths = reduce_axes("add", mask, [1], lambda e: cast(e.eq(1), INT32)).reshape(mask.shape[:1])
    else:
        lengths = full(total.shape[:1], 0, INT32)
    return layer_normalization(total, scale, shift, epsilon=epsilon)[0], lengths, total


def _positions(ids: Tensor) -> Tensor:
    return build([1, *ids.shape[1:]], lambda *at: algebra.lift(at[-1], INT32))


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    terms = [_rows(words, ids), _rows(positions, position_ids or _positions(ids))]
    terms += [_rows(segments, segment_ids)] if segments and segment_ids else []
    return _embedded(terms, scale, shift, mask, epsilon)


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_normalization(
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    *levels: Tensor | None,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    def real(number: int, x: Tensor) -> Tensor:
        step, zero = levels[number], levels[5 + number]
        return dequantize_linear(x, as_tensor(step, "each of its scales"), zero)

    require(len(levels) == 10, "it needs five scales and five zero points")
    terms = [real(0, _rows(words, ids)), real(1, _rows(positions, _positions(ids)))]
    terms += [real(2, _rows(segments, segment_ids))] if segments and segment_ids else []
    return _embedded(terms, real(3, scale), real(4, shift), mask, epsilon)[:2]
