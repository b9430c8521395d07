"""Write a network with seeded random weights as an ONNX graph, in float or in the QDQ form.

This does its own quantising, so that a change to `onnx2c quantize` moves no other figure.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx2c.ir.dtypes import Array
from onnx2c.verify.reference import Reference

_CALIBRATION_SAMPLES = 4


@dataclass(frozen=True)
class Precision:
    activations: type[Any]
    weights: type[Any]
    greatest_weight: int | None = None  # if it is not the greatest of its type


FLOAT = Precision(np.float32, np.float32)
INT8 = Precision(np.int8, np.int8)
W8A16 = Precision(np.int16, np.int8)
W5A8 = Precision(np.int8, np.int8, 15)
W4A8 = Precision(np.int8, ml_dtypes.int4)


@dataclass(frozen=True)
class Levels:
    scale: np.float32
    zero_point: Any


@dataclass(frozen=True)
class Features:
    """A tensor of real numbers. Where it is quantised, `stored` names its integers."""

    name: str
    channels: int
    rank: int
    stored: str = ""
    levels: Levels | None = None


def build(architecture: Callable[[Builder], None], precision: Precision) -> onnx.ModelProto:
    """A quantised network is written twice, first in float to find the range of each activation."""
    in_float = Builder(FLOAT, {})
    architecture(in_float)
    if precision == FLOAT:
        return in_float.model()
    quantized = Builder(precision, in_float.ranges())
    architecture(quantized)
    return quantized.model()


class Builder:
    """Convolutions take channels first, and dense layers take them last."""

    def __init__(self, precision: Precision, ranges: Mapping[int, tuple[float, float]]) -> None:
        self.random = np.random.RandomState(0)  # NumPy keeps this generator's stream the same in every version
        self._precision, self._ranges = precision, ranges
        self._graph = onnx.GraphProto(name="network")
        self._activations: list[str] = []

    def model(self) -> onnx.ModelProto:
        versions = {"": 21, "ai.onnx.ml": 3, "com.microsoft": 1}
        domains = sorted({"", *(node.domain for node in self._graph.node)})
        opsets = [helper.make_opsetid(domain, versions[domain]) for domain in domains]
        return helper.make_model(self._graph, ir_version=10, opset_imports=opsets)

    def ranges(self) -> dict[int, tuple[float, float]]:
        """The least and the greatest value of each activation, on noise."""
        model = self.model()
        del model.graph.output[:]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, self._activations))
        reference, random = Reference(model), np.random.RandomState(0)
        runs = [reference.run(noise_for(model, random)) for _ in range(_CALIBRATION_SAMPLES)]
        return {
            number: (min(run[name].min() for run in runs), max(run[name].max() for run in runs))
            for number, name in enumerate(self._activations)
        }

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.node_with_outputs(1, operator, *inputs, **attributes)[0]

    def node_with_outputs(self, count: int, operator: str, *inputs: Any, **attributes: Any) -> list[str]:
        """An input is a name, some `Features`, or a constant."""
        stem = f"{operator.lower()}{len(self._graph.node)}"
        outputs = [stem] if count == 1 else [f"{stem}_{number}" for number in range(count)]
        self._graph.node.append(helper.make_node(operator, list(map(self._name_of, inputs)), outputs, **attributes))
        return outputs

    def _name_of(self, value: Any) -> str:
        if isinstance(value, Features):
            return value.name
        if isinstance(value, str):
            return value
        name = f"constant{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def input(self, *shape: int, name: str = "x") -> Features:
        """An input in the type of the activations, with its channels last."""
        self._declare(name, self._precision.activations, shape)
        if levels := self._next_levels(name):
            return self._dequantized(name, levels, shape[-1], len(shape))
        return Features(name, shape[-1], len(shape))

    def growing_input(self, name: str, *shape: int | str) -> str:
        """A float input with a named dimension, for a cache."""
        self._declare(name, np.float32, shape)
        return name

    def image(self, *shape: int) -> Features:
        """An input as a converter from TensorFlow leaves it: channels last, and then transposed."""
        x = self.input(1, *shape)
        return self.moved("Transpose", x, perm=[0, len(shape), *range(1, len(shape))])

    def float_image(self, channels: int, *size: int) -> Features:
        """An input as PyTorch leaves it: in float, with its channels first."""
        self._declare("x", np.float32, (1, channels, *size))
        return self.activation("x", channels, 2 + len(size))

    def _declare(self, name: str, dtype: type[Any], shape: Sequence[int | str]) -> None:
        code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, code, shape))

    def output(self, x: Features | str, name: str = "y") -> None:
        source = x if isinstance(x, str) else x.stored or x.name
        self._graph.node.append(helper.make_node("Identity", [source], [name]))
        self._graph.output.append(helper.make_empty_tensor_value_info(name))

    def activation(self, name: str, channels: int, rank: int, levels: Levels | None = None) -> Features:
        """The tensor `name` after rounding, by default to levels that span its own range."""
        levels = levels or self._next_levels(name)
        if levels is None:
            return Features(name, channels, rank)
        stored = self.node("QuantizeLinear", name, levels.scale, levels.zero_point)
        return self._dequantized(stored, levels, channels, rank)

    def _dequantized(self, stored: str, levels: Levels, channels: int, rank: int) -> Features:
        name = self.node("DequantizeLinear", stored, levels.scale, levels.zero_point)
        return Features(name, channels, rank, stored, levels)

    def _next_levels(self, name: str) -> Levels | None:
        self._activations.append(name)
        if self._precision == FLOAT:
            return None
        low, high = self._ranges[len(self._activations) - 1]
        if self._precision.activations == np.int16:
            return Levels(_two_digits(max(-low, high) / 32767), np.int16(0))
        low, high = min(low, 0), max(high, 0)
        scale = _two_digits((high - low) / 255)
        return Levels(scale, np.int8(min(round(-128 - low / scale), 127)))

    def apply(self, operator: str, x: Features, *others: Any, relu: bool = False, **attributes: Any) -> Features:
        """An operator that keeps the rank and the channels of `x`."""
        return self._finished(self.node(operator, x, *others, **attributes), x.channels, x.rank, relu)

    def moved(
        self, operator: str, x: Features, *others: Any, channels: int = 0, rank: int = 0, **attributes: Any
    ) -> Features:
        """An operator that only moves or picks elements, so that its result keeps the levels of `x`."""
        name, channels, rank = self.node(operator, x, *others, **attributes), channels or x.channels, rank or x.rank
        return self.activation(name, channels, rank, x.levels) if x.levels else Features(name, channels, rank)

    def _finished(self, name: str, channels: int, rank: int, relu: bool) -> Features:
        return self.activation(self.node("Relu", name) if relu else name, channels, rank)

    def normal(self, *shape: int, deviation: float) -> Array:
        return self.random.normal(0, deviation, shape).astype(np.float32)

    def parameters(self, x: Features, values: Array, axis: int) -> tuple[Any, Any]:
        """The weights and a bias of a layer that reads `x`. Its filters lie along `axis` of `values`."""
        bias = self.normal(values.shape[axis], deviation=0.1)
        if x.levels is None:
            return values, bias
        others = tuple(other for other in range(values.ndim) if other != axis)
        greatest = np.maximum(abs(values).max(axis=others, keepdims=True), np.float32(1e-3))
        scales = greatest / np.float32(self._precision.greatest_weight or ml_dtypes.iinfo(self._precision.weights).max)
        levels = np.rint(values / scales).astype(np.int8).astype(self._precision.weights)
        bias_scales = x.levels.scale * scales.ravel()
        return (
            self.node("DequantizeLinear", levels, scales.ravel(), np.zeros(scales.size, levels.dtype), axis=axis),
            self.node("DequantizeLinear", np.rint(bias / bias_scales).astype(np.int32), bias_scales, axis=0),
        )

    def conv(
        self,
        x: Features,
        filters: int,
        taps: int | Sequence[int] = 1,
        stride: int = 1,
        *,
        relu: bool = True,
        group: int = 1,
        pruned_share: float = 0,
        **attributes: Any,
    ) -> Features:
        """Without `pads`, it pads as Keras's "same" does."""
        taps = [taps] * (x.rank - 2) if isinstance(taps, int) else taps
        inputs = x.channels // group
        values = self.normal(filters, inputs, *taps, deviation=_deviation(inputs * math.prod(taps), relu))
        values[self.random.uniform(size=filters) < pruned_share] = 0
        if "pads" not in attributes:
            attributes["auto_pad"] = "SAME_UPPER"
        y = self.node(
            "Conv", x, *self.parameters(x, values, 0), strides=[stride] * len(taps), group=group, **attributes
        )
        return self._finished(y, filters, x.rank, relu)

    def depthwise(self, x: Features, taps: int | Sequence[int] = 3, stride: int = 1, **others: Any) -> Features:
        return self.conv(x, x.channels, taps, stride, group=x.channels, **others)

    def dense(self, x: Features, units: int, *, relu: bool = False) -> Features:
        values = self.normal(x.channels, units, deviation=_deviation(x.channels, relu))
        weights, bias = self.parameters(x, values, 1)
        y = (
            self.node("Gemm", x, weights, bias)
            if x.rank == 2
            else self.node("Add", self.node("MatMul", x, weights), bias)
        )
        return self._finished(y, units, x.rank, relu)

    def concat(self, *parts: Features) -> Features:
        return self.activation(self.node("Concat", *parts, axis=1), sum(x.channels for x in parts), parts[0].rank)

    def pooled(self, x: Features) -> Features:
        return self.moved("Flatten", self.apply("GlobalAveragePool", x), rank=2)

    def classify(self, x: Features, classes: int) -> None:
        """In 16 bits the shares have the fixed scale that TensorFlow Lite's converter gives them."""
        levels = Levels(np.float32(2**-15), np.int16(0)) if self._precision == W8A16 else None
        self.output(self.activation(self.node("Softmax", self.dense(x, classes)), classes, 2, levels))


def noise_for(model: onnx.ModelProto, random: np.random.RandomState, sizes: Mapping[str, int] = {}) -> dict[str, Array]:
    """Inputs like those that the network was calibrated on: normal noise, which spans the range of an integer."""
    inputs = {}
    for value in model.graph.input:
        dtype = helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)
        noise = random.standard_normal(
            [sizes.get(dim.dim_param, dim.dim_value) for dim in value.type.tensor_type.shape.dim]
        )
        if dtype.kind == "i":
            noise = np.rint(np.clip(noise / 4, -1, 1) * np.iinfo(dtype).max)
        inputs[value.name] = noise.astype(dtype)
    return inputs


def _deviation(fan_in: int, relu: bool) -> float:
    """Weights of this deviation keep a layer's result about as large as its input."""
    return math.sqrt((2 if relu else 1) / fan_in)


def _two_digits(scale: float) -> np.float32:
    """The last bits of a measured range differ between machines, and must not reach the network."""
    return np.float32(f"{scale:.1e}")
