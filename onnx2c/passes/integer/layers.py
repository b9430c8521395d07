"""Run a layer in integers where the model dequantises its input from 8 or 16 bits.

Whatever cannot be proved to fit in 32 bits stays as it is, and is right in float.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from onnx2c.ir import algebra, dims
from onnx2c.ir.dims import Dim
from onnx2c.ir.dtypes import DOUBLE, INT8, INT16, INT32, INT64, UINT16, Array, bits, is_half, limits
from onnx2c.ir.layers import ChannelSum, Conv, Layer, Normalization, Pool, Softmax
from onnx2c.ir.nodes import Graph, Map, Node, positions
from onnx2c.ir.parameter import MAY_OVERFLOW
from onnx2c.ir.replaceable import parameter_expr
from onnx2c.ir.scalar import Expr, Load, loads, operands_of
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import View, flatten, new_view
from onnx2c.passes.integer.exact_sums import scaled_sums
from onnx2c.passes.integer.fixed_point import (
    FAR_APART,
    Quantized,
    per_channel,
    per_tensor,
    requantization,
    with_clamp_in_place,
)
from onnx2c.passes.integer.normalization import integer_normalization
from onnx2c.passes.integer.wide_softmax import wide_softmax
from onnx2c.passes.patterns.elementwise import element_of, follows

_Convertible = ChannelSum | Conv | Normalization | Pool | Softmax
_Scaled = TypeVar("_Scaled", Conv, Pool)
_LEVELS = INT8, INT16
_UNEVEN_CLAMP = "its clamp lies at other levels in each channel. Keep each channel's range within the clamp"
_UNEVEN_PADDING = "it pads a source whose channels have different zero points. Give them all one"
_MOST_CLASSES = 2**22  # beyond this, the rounding of a Softmax's exponentials could add up to a quarter of a step


def make_integer_layers(graph: Graph) -> Graph:
    uses = Uses(graph)
    successors: dict[Node, list[Map]] = {}  # of the Maps that quantised a layer's result
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node, _Convertible) and (replacement := _replacement(node, uses, successors)):
            nodes += replacement
        else:
            nodes += successors.get(node, [node])
    return Graph(tuple(nodes), graph.results)


def _replacement(layer: Layer, uses: Uses, successors: dict[Node, list[Map]]) -> list[Node]:
    producer = uses.producer.get(layer.source.buffer)
    if not isinstance(producer, Map):
        return []
    source = _signed(per_tensor(producer.body, "dequantize"))
    if source is None and _keeps_channels_apart(layer):
        source = _along_channels(producer, layer.source, "dequantize")
    if source is None or source.dtype not in _LEVELS:
        return []
    if isinstance(layer, Conv) and is_half(layer.weights.dtype):
        return []
    levels = dataclasses.replace(producer, result=new_view(source.dtype, producer.result.shape), body=source.operand)
    layer = dataclasses.replace(layer, source=View(levels.result.buffer, layer.source.shape))
    if isinstance(layer, ChannelSum) or (isinstance(layer, Pool) and not layer.is_mean):
        pair: tuple[Layer, Map] | None = _dequantized_afterwards(layer, source)
    elif requantizing := _requantizing(layer, source, uses, successors):
        return [levels, *requantizing]
    else:
        pair = scaled_sums(layer, source) if isinstance(layer, Conv) and source.is_per_tensor else None
    if not pair:
        return []
    uses.producer[layer.result.buffer] = pair[1]
    return [levels, *pair]


def _keeps_channels_apart(layer: Layer) -> bool:
    """Each result comes from one channel of the source, so it can take over that channel's scale."""
    if isinstance(layer, Conv):
        return layer.groups == layer.channels
    return isinstance(layer, ChannelSum) or (isinstance(layer, Pool) and not layer.is_mean)


def _along_channels(node: Map, view: View, operation: str) -> Quantized | None:
    """If the Map applies `operation` with constants that vary along the last axis of `view`, which it lies as."""
    if not (operands := operands_of(node.body, operation)):
        return None
    position = positions(view.shape)
    found = per_channel(node.at_offset(flatten(position, view.shape)), operation, position[-1])
    return found._replace(operand=operands[0]) if found else None


def _signed(source: Quantized | None) -> Quantized | None:
    """Kernels read no uint16. A uint8 has been flipped already."""
    if source is None or source.dtype != UINT16:
        return source
    operand = algebra.cast(algebra.cast(source.operand, INT32) - 2**15, INT16)
    return Quantized.of(operand, INT16, source.as_operands[0], algebra.cast(source.wide_zero_point - 2**15, INT16))


def _requantizing(layer: Layer, source: Quantized, uses: Uses, successors: dict[Node, list[Map]]) -> Sequence[Node]:
    """The layer that also does the work of the Map that quantises its result."""
    reader = uses.sole_reader(layer.result.buffer)
    types = (*_LEVELS, UINT16) if isinstance(layer, Softmax) else _LEVELS  # a 16-bit Softmax needs no kernel
    if not isinstance(reader, Map) or reader.result.dtype not in types:
        return []
    target = per_tensor(reader.body, "quantize")
    if target is None and isinstance(layer, Conv) and follows(reader, layer.result):
        target = _along_channels(reader, layer.result, "quantize")
    if target is None or not isinstance(site := target.operand, Load) or site.buffer is not layer.result.buffer:
        return []
    result, moves = View(reader.result.buffer, layer.result.shape), []
    if not follows(reader, layer.result):  # the elements are moved before they are rounded, as in a ConvTranspose
        if sum(other.buffer is site.buffer for other in loads(site)) > 1:
            return []
        result = new_view(target.dtype, layer.result.shape, layer.result.buffer.name)
        moves = [dataclasses.replace(reader, body=Load(result.buffer, site.offset))]
    low, high = (target.levels(end).value for end in (layer.low, layer.high))
    if not layer.allows(low.min() == low.max() and high.min() == high.max(), _UNEVEN_CLAMP):
        return []
    layer = dataclasses.replace(layer, result=result, low=int(low.min()), high=int(high.max()))
    if isinstance(layer, Softmax) and 16 in (bits(source.dtype), bits(target.dtype)):
        nodes: Sequence[Node] = wide_softmax(layer, source, target)
    else:
        convert = {Conv: _conv, Normalization: integer_normalization, Pool: _mean, Softmax: _softmax}[type(layer)]
        nodes = [converted] if (converted := convert(layer, source, target)) else []  # type: ignore[operator]
    if nodes:
        successors[reader] = moves
    return nodes


def _dequantized_afterwards(layer: ChannelSum | Pool, source: Quantized) -> tuple[Layer, Map] | None:
    """A maximum or a sum of levels is exact, so it needs no quantised result."""
    count = dims.product(layer.source.shape[1:3]) if isinstance(layer, ChannelSum) else 1
    if not _can_sum(dims.upper(count), source):
        return None
    dtype, (low, high) = INT32 if isinstance(layer, ChannelSum) else source.dtype, limits(source.dtype)
    result = new_view(dtype, layer.result.shape, layer.result.buffer.name)
    integer = dataclasses.replace(layer, result=result, low=low, high=high)

    def real(*at: Dim) -> Expr:
        scale, zero_point = _operands_in(source, at[-1])
        zero_point = algebra.cast(zero_point, INT32) * count if dtype == INT32 else zero_point
        if isinstance(count, int):
            return algebra.dequantize(element_of(result, at), scale, zero_point)
        # The clamp changes no sum. It states the bound from which the solver proves that their mean is small.
        most = (high - low) * count
        centred = algebra.clip(element_of(result, at) - zero_point, -most, most)
        return algebra.dequantize(centred, scale, algebra.zero(INT32))

    return integer, dataclasses.replace(Map.of(result.shape, real, layer.origin), result=layer.result)


def _operands_in(source: Quantized, channel: Dim) -> tuple[Expr, Expr]:
    """The scale and the zero point of a channel."""
    scale, zero_point = (
        parameter_expr(values, operand.dtype, channel) if values.value.ndim else operand
        for values, operand in zip((source.scales, source.zero_points), source.as_operands, strict=True)
    )
    return scale, zero_point


def _can_sum(count: int, source: Quantized) -> bool:
    return count << bits(source.dtype) <= 2**30


def _conv(layer: Conv, source: Quantized, target: Quantized) -> Conv | None:
    if layer.scales is None and layer.weights.size == 1:  # a lone weight has been folded to a float
        weights, scales = (127 * np.sign(layer.weights)).astype(INT8), abs(layer.weights).ravel() / 127
        layer = dataclasses.replace(layer, weights=weights, scales=scales)
    if layer.scales is None or not layer.has_room_for_sums():
        return None
    if not layer.allows(np.isfinite(layer.scales).all(), "a scale of its weights is not finite. Correct that"):
        return None
    weights = layer.weights.astype(INT64).reshape(len(layer.weights), -1)
    source_scales, source_zeros = _for_each_filter(source, layer)
    target_scales, target_zeros = _for_each_filter(target, layer)
    is_padded = layer.pads_columns or layer.rows.may_pad(layer.source.shape[1], layer.result.shape[1])
    if is_padded and not layer.allows(np.ptp(source_zeros) == 0, _UNEVEN_PADDING):
        return None
    # A kernel adds one zero point, so the bias holds how far each channel's lies from that.
    zero_point = int(target_zeros[0])
    ratios = source_scales * layer.scales.astype(DOUBLE) / target_scales
    offsets = layer.exact_bias(source_scales) / target_scales + (target_zeros - zero_point)
    levels, is_constant = _constant_levels(layer, weights, ratios, offsets, source_zeros, zero_point)
    # A constant channel may have any ratio. The largest gives it a small bias, where models hold ones near 2**30.
    spare = min(abs(ratios[~is_constant]).max(initial=2**-12), 0.25)
    weights[is_constant], ratios[is_constant] = 0, spare
    offsets[is_constant] = levels[is_constant] - zero_point
    with np.errstate(all="ignore"):
        bias = np.rint(offsets / ratios) - source_zeros * weights.sum(axis=1)
    # Rounding the bias to a whole sum must not show in the result.
    is_whole = np.abs(offsets - np.rint(offsets / np.where(ratios == 0, 1e-300, ratios)) * ratios) <= 0.125
    coarse = "its bias lies between the steps of its sums. Quantise the bias too"
    if not (layer.allows(np.all(np.abs(bias) < 2**31), MAY_OVERFLOW) and layer.allows(is_whole.all(), coarse)):
        return None
    stored = weights.astype(layer.weights.dtype).reshape(layer.weights.shape)
    padding = int(source_zeros[0])
    layer = dataclasses.replace(layer, weights=stored, bias=bias.astype(INT32), padding=padding, scales=None)
    return _requantized(layer, ratios, zero_point, layer.sum_bound())


def _for_each_filter(levels: Quantized, layer: Conv) -> tuple[Array, Array]:
    """The scales and the zero points. With a depth multiplier, neighbouring filters read the same channel."""
    scales, zero_points = levels.scales.value.astype(DOUBLE), levels.zero_points.value.astype(INT64)
    filters = len(layer.weights)
    return np.repeat(scales, filters // scales.size), np.repeat(zero_points, filters // zero_points.size)


def _requantized(layer: _Scaled, ratios: Array, zero_point: int, sum_bound: int) -> _Scaled | None:
    rule = requantization(layer.parameter(ratios), zero_point, sum_bound, layer.origin)
    return with_clamp_in_place(dataclasses.replace(layer, requantization=rule)) if rule else None


def _constant_levels(
    layer: Conv, weights: Array, ratios: Array, offsets: Array, source_zeros: Array, zero_point: int
) -> tuple[Array, Array]:
    """For each channel its result for the least sum, and whether the greatest sum gives the same."""
    reach = np.stack([weights * (end - source_zeros[:, None]) for end in limits(layer.source.dtype)])
    sums = np.stack([reach.min(axis=0).sum(axis=1), reach.max(axis=0).sum(axis=1)])
    least, greatest = np.clip(np.rint(sums * ratios + offsets) + zero_point, layer.low, layer.high)
    return least, least == greatest


def _mean(layer: Pool, source: Quantized, target: Quantized) -> Pool | None:
    taps = layer.rows.taps * layer.columns.taps
    if source.dtype != target.dtype or not _can_sum(taps, source):
        return None
    ratios, bound = source.scale / target.scale / np.arange(1, taps + 1), (2 ** bits(source.dtype) - 1) * taps
    return _requantized(dataclasses.replace(layer, zero_point=source.zero_point), ratios, target.zero_point, bound)


def _softmax(layer: Softmax, source: Quantized, target: Quantized) -> Softmax | None:
    if layer.channels > _MOST_CLASSES or not layer.allows(2**-14 <= target.scale <= 1, FAR_APART):
        return None
    # A total of 32 bits is faster, but leaves each of many classes too few.
    one = 2 ** min(31 - layer.channels.bit_length(), 22) if layer.channels < 2**11 else 2**31
    exponentials = np.rint(one * np.exp(-source.scale * np.arange(256))).astype(np.uint32)
    exponentials = exponentials[~layer.parameter(exponentials).is_zero]  # they fall, so any zeros are at the end
    steps = round(2**48 / target.scale)
    return dataclasses.replace(layer, exponentials=exponentials, steps=steps, zero_point=target.zero_point)
