"""Small networks with seeded random weights, in float or in QDQ form."""

from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper


@dataclass(frozen=True)
class Value:
    name: str
    channels: int
    rank: int = 4


class Network:
    """`dtype` is that of the activations: float32, int8 or uint8. Every activation is about 1 in size."""

    def __init__(self, dtype=np.int8, seed=0):
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(seed)
        self.nodes, self.constants, self.inputs, self.outputs = [], [], [], []
        self.is_quantized = self.dtype != np.float32
        self._levels = {}

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"{operator.lower()}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _scale(self):
        zero = int(self.random.integers(-20, 20)) + 128 * (self.dtype == np.uint8)
        return self.constant(np.float32(self.random.uniform(0.02, 0.04))), self.constant(np.asarray(zero, self.dtype))

    def _dequantized(self, levels, scale):
        name = self.node("DequantizeLinear", levels, *scale)
        self._levels[name] = levels, scale
        return name

    def _finished(self, name, channels, rank, relu=False, scale=None):
        name = self.node("Relu", name) if relu else name
        if self.is_quantized:
            scale = scale or self._scale()
            name = self._dequantized(self.node("QuantizeLinear", name, *scale), scale)
        return Value(name, channels, rank)

    def input(self, *shape):
        """The shape is channels last, as a converter from TensorFlow leaves it."""
        name = f"x{len(self.inputs)}"
        self.inputs.append(helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.dtype), shape))
        name = self.node("Transpose", name, perm=[0, len(shape) - 1, *range(1, len(shape) - 1)])
        return Value(self._dequantized(name, self._scale()) if self.is_quantized else name, shape[-1], len(shape))

    def _weights(self, shape, per_channel=True, zeroed=()):
        levels = self.random.integers(-127, 128, shape).astype(np.int8)
        levels[list(zeroed)] = 0
        scales = self.random.uniform(0.5, 1.5, shape[0] if per_channel else ()) / (73 * np.sqrt(levels[0].size))
        if not self.is_quantized:
            return self.constant((levels.T * scales).T.astype(np.float32))
        return self.node("DequantizeLinear", self.constant(levels), self.constant(np.float32(scales)), axis=0)

    def _bias(self, count):
        return self.constant(self.random.normal(0, 0.3, count).astype(np.float32))

    def conv(self, x, filters, kernel=3, *, relu=True, group=1, per_channel=True, zeroed=(), **attributes):
        kernel = [kernel] * (x.rank - 2) if isinstance(kernel, int) else kernel
        attributes.setdefault("pads", [taps // 2 for taps in kernel] * 2)
        weights = self._weights((filters, x.channels // group, *kernel), per_channel, zeroed)
        y = self.node("Conv", x.name, weights, self._bias(filters), group=group, **attributes)
        return self._finished(y, filters, x.rank, relu)

    def depthwise(self, x, kernel=3, **attributes):
        return self.conv(x, x.channels, kernel, group=x.channels, **attributes)

    def dense(self, x, units, relu=False):
        y = self.node("Gemm", x.name, self._weights((units, x.channels)), self._bias(units), transB=1)
        return self._finished(y, units, 2, relu)

    def apply(self, operator, *inputs, relu=False, channels=None, **attributes):
        y = self.node(operator, *(x.name for x in inputs), **attributes)
        keeps_scale = operator == "MaxPool" and self.is_quantized
        scale = self._levels[inputs[0].name][1] if keeps_scale else None
        return self._finished(y, channels or inputs[0].channels, inputs[0].rank, relu, scale)

    def pooled(self, x):
        return self._finished(self.node("Flatten", self.node("GlobalAveragePool", x.name)), x.channels, 2)

    def output(self, x):
        name = self._levels[x.name][0] if self.is_quantized else x.name
        name = self.node("Transpose", name, perm=[0, *range(2, x.rank), 1])
        self.outputs.append(helper.make_empty_tensor_value_info(name))

    def model(self, *outputs):
        for x in outputs:
            self.output(x)
        graph = helper.make_graph(self.nodes, "network", self.inputs, self.outputs, self.constants)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    def data(self, **sizes):
        """Random inputs, with the named dimensions at the given sizes."""
        shapes = [[d.dim_value or sizes[d.dim_param] for d in x.type.tensor_type.shape.dim] for x in self.inputs]
        if not self.is_quantized:
            return [self.random.normal(size=shape).astype(np.float32) for shape in shapes]
        limits = np.iinfo(self.dtype)
        return [self.random.integers(limits.min, limits.max, shape, self.dtype, endpoint=True) for shape in shapes]


def residual_network(dtype=np.int8, rows=24, batch=1):
    """A stem, a residual block, a strided one with a shortcut, a separable layer and a classifier."""
    net = Network(dtype)
    x = net.conv(net.input(batch, rows, 10, 3), 16)
    x = net.apply("Add", x, net.conv(net.conv(x, 16), 16, relu=False), relu=True)
    main = net.conv(net.conv(x, 24, strides=[2, 2]), 24, relu=False)
    x = net.apply("Add", net.conv(x, 24, 1, strides=[2, 2], relu=False), main, relu=True)
    return net, net.model(net.dense(net.pooled(net.conv(net.depthwise(x), 32, 1)), 5))
