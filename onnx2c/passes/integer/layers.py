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
from onnx2c.ir.nodes import Graph, Map, Node
from onnx2c.ir.parameter import MAY_OVERFLOW
from onnx2c.ir.scalar import Expr, Load, loads
from onnx2c.ir.uses import Uses
from onnx2c.ir.views import View, new_view
from onnx2c.passes.integer.exact_sums import scaled_sums
from onnx2c.passes.integer.fixed_point import (
    FAR_APART,
    Quantized,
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
    source = _signed(per_tensor(producer.body, "dequantize")) if isinstance(producer, Map) else None
    if not isinstance(producer, Map) or source is None or source.dtype not in _LEVELS:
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
        pair = scaled_sums(layer, source) if isinstance(layer, Conv) else None
    if not pair:
        return []
    uses.producer[layer.result.buffer] = pair[1]
    return [levels, *pair]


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
    if target is None or not isinstance(site := target.operand, Load) or site.buffer is not layer.result.buffer:
        return []
    result, moves = View(reader.result.buffer, layer.result.shape), []
    if not follows(reader, layer.result):  # the elements are moved before they are rounded, as in a ConvTranspose
        if sum(other.buffer is site.buffer for other in loads(site)) > 1:
            return []
        result = new_view(target.dtype, layer.result.shape, layer.result.buffer.name)
        moves = [dataclasses.replace(reader, body=Load(result.buffer, site.offset))]
    layer = dataclasses.replace(layer, result=result, low=target.level(layer.low), high=target.level(layer.high))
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
    scale, zero_point = source.as_operands
    zero_point = source.wide_zero_point * count if dtype == INT32 else zero_point

    def real(*at: Dim) -> Expr:
        if isinstance(count, int):
            return algebra.dequantize(element_of(result, at), scale, zero_point)
        # The clamp changes no sum. It states the bound from which the solver proves that their mean is small.
        most = (high - low) * count
        centred = algebra.clip(element_of(result, at) - zero_point, -most, most)
        return algebra.dequantize(centred, scale, algebra.zero(INT32))

    return integer, dataclasses.replace(Map.of(result.shape, real, layer.origin), result=layer.result)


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
    ratios = source.scale * layer.scales.astype(DOUBLE) / target.scale
    offsets = layer.exact_bias(source.scale) / target.scale
    levels, is_constant = _constant_levels(layer, weights, ratios, offsets, source, target)
    # A constant channel may have any ratio. The largest gives it a small bias, where models hold ones near 2**30.
    spare = min(abs(ratios[~is_constant]).max(initial=2**-12), 0.25)
    weights[is_constant], ratios[is_constant] = 0, spare
    offsets[is_constant] = levels[is_constant] - target.zero_point
    with np.errstate(all="ignore"):
        bias = np.rint(offsets / ratios) - source.zero_point * weights.sum(axis=1)
    # Rounding the bias to a whole sum must not show in the result.
    is_whole = np.abs(offsets - np.rint(offsets / np.where(ratios == 0, 1e-300, ratios)) * ratios) <= 0.125
    coarse = "its bias lies between the steps of its sums. Quantise the bias too"
    if not (layer.allows(np.all(np.abs(bias) < 2**31), MAY_OVERFLOW) and layer.allows(is_whole.all(), coarse)):
        return None
    stored = weights.astype(layer.weights.dtype).reshape(layer.weights.shape)
    layer = dataclasses.replace(layer, weights=stored, bias=bias.astype(INT32), padding=source.zero_point, scales=None)
    return _requantized(layer, ratios, target, layer.sum_bound())


def _requantized(layer: _Scaled, ratios: Array, target: Quantized, sum_bound: int) -> _Scaled | None:
    rule = requantization(layer.parameter(ratios), target.zero_point, sum_bound, layer.origin)
    return with_clamp_in_place(dataclasses.replace(layer, requantization=rule)) if rule else None


def _constant_levels(
    layer: Conv, weights: Array, ratios: Array, offsets: Array, source: Quantized, target: Quantized
) -> tuple[Array, Array]:
    """For each channel its result for the least sum, and whether the greatest sum gives the same."""
    reach = np.stack([weights * (end - source.zero_point) for end in limits(source.dtype)])
    sums = np.stack([reach.min(axis=0).sum(axis=1), reach.max(axis=0).sum(axis=1)])
    least, greatest = np.clip(np.rint(sums * ratios + offsets) + target.zero_point, layer.low, layer.high)
    return least, least == greatest


def _mean(layer: Pool, source: Quantized, target: Quantized) -> Pool | None:
    taps = layer.rows.taps * layer.columns.taps
    if source.dtype != target.dtype or not _can_sum(taps, source):
        return None
    ratios, bound = source.scale / target.scale / np.arange(1, taps + 1), (2 ** bits(source.dtype) - 1) * taps
    return _requantized(dataclasses.replace(layer, zero_point=source.zero_point), ratios, target, bound)


def _softmax(layer: Softmax, source: Quantized, target: Quantized) -> Softmax | None:
    if layer.channels > _MOST_CLASSES or not layer.allows(2**-14 <= target.scale <= 1, FAR_APART):
        return None
    # A total of 32 bits is faster, but leaves each of many classes too few.
    one = 2 ** min(31 - layer.channels.bit_length(), 22) if layer.channels < 2**11 else 2**31
    exponentials = np.rint(one * np.exp(-source.scale * np.arange(256))).astype(np.uint32)
    exponentials = exponentials[~layer.parameter(exponentials).is_zero]  # they fall, so any zeros are at the end
    steps = round(2**48 / target.scale)
    return dataclasses.replace(layer, exponentials=exponentials, steps=steps, zero_point=target.zero_point)
