"""The state of a random graph while it is drawn."""

from __future__ import annotations

import contextlib
import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from onnx import helper, numpy_helper

RUNS = 3  # with variable dimensions at their greatest, their least, and between
NUDGE = "nudge"


class Levels(NamedTuple):
    """The names of a scale and a zero point."""

    scale: str
    zero_point: str


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    shapes: np.ndarray  # [run, axis]
    levels: Levels | None = None  # set if it is quantised

    @property
    def rank(self):
        return self.shapes.shape[1]

    @property
    def least(self):
        return self.shapes.min(axis=0).tolist()

    @property
    def size(self):
        return int(self.shapes.prod(axis=1).max())

    def fixed(self, axis):
        """The extent if every run has the same, and otherwise 0."""
        extents = set(self.shapes[:, axis].tolist())
        return extents.pop() if len(extents) == 1 else 0


def with_axis(shapes, axis, extents):
    changed = shapes.copy()
    changed[:, axis] = extents
    return changed


class Builder:
    """Writes a model and its twin. The twin is all QDQ, and adds `nudge` steps to each value before rounding it.

    `integer(low, high)` makes every choice. A style is "float", "qdq", "qoperator", "mixed", where some values stay in
    float, or "wide": mostly 16 bits.
    """

    def __init__(self, integer, styles):
        self.integer = integer
        self.style = self.pick(*styles)
        self.random = np.random.default_rng(self.integer(0, 9999))
        self.dtype = self.pick(np.int8, np.uint8)
        self.nodes, self.twin_nodes, self.constants, self.ports, self.feeds = [], [], {}, [], []
        self.values, self.state = [], {}
        self.depth = 0
        self._numbers = itertools.count()

    def pick(self, *choices):
        return choices[self.integer(0, len(choices) - 1)]

    def one_in(self, count):
        return self.integer(1, count) == count

    def name(self, hint):
        return f"{hint}{next(self._numbers)}"

    def normal(self, *shape, deviation=1.0):
        return np.asarray(self.random.standard_normal(shape) * deviation, np.float32)

    def constant(self, array, dtype=None):
        self.constants[name := self.name("c")] = np.asarray(array, dtype)
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def input(self, arrays, axes=None):
        """`arrays` has one for each run."""
        code = helper.np_dtype_to_tensor_dtype(arrays[0].dtype)
        self.ports.append(helper.make_tensor_value_info(name := self.name("x"), code, axes or arrays[0].shape))
        self.feeds.append(arrays)
        return name

    def node(self, operator, *inputs, outputs=1, **attributes):
        names = [self.name("v") for _ in range(outputs)]
        for nodes in self.nodes, self.twin_nodes:
            nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def new_levels(self):
        """Values have a deviation near 1, so these scales use most of the range and sometimes saturate."""
        zero_point = self.pick(0, int(self.random.integers(-60, 60)), -128) + 128 * (self.dtype == np.uint8)
        scale = self.pick(self.random.uniform(1 / 64, 1 / 16), self.random.uniform(1 / 64, 1 / 16), 1 / 32)
        dtype = self.pick(np.int16, self.dtype, np.int16, np.uint16) if self.style == "wide" else self.dtype
        if dtype != self.dtype:
            zero_point = (zero_point - 128 * (self.dtype == np.uint8)) * 256 + 2**15 * (dtype == np.uint16)
            scale /= 256
        return Levels(self.constant(scale, np.float32), self.constant(zero_point, dtype))

    def real(self, value):
        return self.node("DequantizeLinear", value.name, *value.levels) if value.levels else value.name

    def quantized(self, name, shapes, levels):
        result, step, nudged = (self.name("q") for _ in range(3))
        self.nodes.append(helper.make_node("QuantizeLinear", [name, *levels], [result]))
        self.twin_nodes += [
            helper.make_node("Mul", [NUDGE, levels.scale], [step]),
            helper.make_node("Add", [name, step], [nudged]),
            helper.make_node("QuantizeLinear", [nudged, *levels], [result]),
        ]
        return Value(result, shapes, levels)

    def result(self, name, shapes, like=None):
        """A float tensor as a value in the graph's style. It often has the levels of `like`."""
        if self.style == "float" or (self.style == "mixed" and self.one_in(2)):
            return Value(name, shapes)
        is_alike = like and like.levels and not self.one_in(3)
        return self.quantized(name, shapes, like.levels if is_alike else self.new_levels())

    def apply(self, operator, x, *operands, shapes=None, **attributes):
        name = self.node(operator, self.real(x), *operands, **attributes)
        return self.result(name, x.shapes if shapes is None else shapes)

    def move(self, operator, x, *operands, shapes, **attributes):
        """An operator that only moves elements may take the integers as they are."""
        is_wide = x.levels and self.constants[x.levels.zero_point].itemsize > 1
        if x.levels and not (is_wide and operator == "MaxPool") and self.one_in(2):  # it takes no 16-bit integers
            return replace(x, name=self.node(operator, x.name, *operands, **attributes), shapes=shapes)
        return self.result(self.node(operator, self.real(x), *operands, **attributes), shapes, like=x)

    def wants_qoperator(self, *operands):
        return self.style == "qoperator" and all(x.levels for x in operands)

    @contextlib.contextmanager
    def twin_only(self):
        kept = len(self.nodes)
        yield
        del self.nodes[kept:]

    def qoperator(self, operator, inputs, result, **attributes):
        """In the model, it makes the value that the twin made in QDQ form."""
        domain = "" if operator in ("QLinearConv", "QLinearMatMul") else "com.microsoft"
        self.nodes.append(helper.make_node(operator, inputs, [result.name], domain=domain, **attributes))
        return result

    @contextlib.contextmanager
    def subgraph(self):
        """Gives the lists that collect its nodes, for the model and for the twin."""
        outer = self.nodes, self.twin_nodes, self.values
        self.nodes, self.twin_nodes, self.values = [], [], list(self.values)
        self.depth += 1
        yield self.nodes, self.twin_nodes
        self.depth -= 1
        self.nodes, self.twin_nodes, self.values = outer

    def model(self, outputs, *, is_twin=False):
        ports = self.ports + [helper.make_tensor_value_info(NUDGE, 1, [])] * is_twin
        stored = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.twin_nodes if is_twin else self.nodes, "random", ports, results, stored)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets)
