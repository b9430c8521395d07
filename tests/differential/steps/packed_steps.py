"""Steps of a random graph whose weights have 4 bits or 16, or a scale for each block."""

import functools

import numpy as np
from differential.graph_builder import with_axis
from differential.steps.layer_steps import CHANNELS, conv, dense
from ml_dtypes import bfloat16, int4, uint4
from onnx import TensorProto, helper


def _nibbles(g, shape, axis, fan_in):
    """In place of the 8-bit weights of a convolution or a dense layer."""
    dtype, zero_point = g.pick((int4, 0), (int4, 0), (uint4, 8), (int4, -2), (uint4, 5))
    levels = g.random.integers(0, 16, shape) - 8 * (dtype == int4)
    scales = g.random.uniform(0.1, 0.3, g.pick(shape[axis], ())) * fan_in**-0.5
    stored = [
        g.constant(levels, dtype),
        g.constant(scales, np.float32),
        g.constant(np.full(np.shape(scales), zero_point), dtype),
    ]
    return g.node("DequantizeLinear", *stored, axis=axis), stored


def _with_nibbles(layer, g, x):
    return None if g.wants_qoperator(x) else layer(g, x, weights_of=_nibbles)


def _halves(g, shape, axis, fan_in):
    weights = g.constant(g.normal(*shape, deviation=fan_in**-0.5), g.pick(np.float16, np.float16, bfloat16))
    return g.node("Cast", weights, to=TensorProto.FLOAT), None


def _with_halves(layer, g, x):
    return None if g.wants_qoperator(x) else layer(g, x, weights_of=_halves)


def blocked_dense(g, x):
    """As MatMulNBits, or as a DequantizeLinear with a block size."""
    if x.rank < 2 or not 0 < x.fixed(-1) <= 600:
        return None
    x = dense(g, x, count=g.pick(16, 40, 32, 72, 21))
    depth, count, block = x.fixed(-1), g.pick(*CHANNELS), g.pick(16, 32)
    blocks, shapes = -(-depth // block), with_axis(x.shapes, -1, count)
    scales = np.float32(g.random.uniform(0.1, 0.3, (count, blocks)) * depth**-0.5)
    if g.one_in(2):
        stored = [g.random.integers(0, 256, (count, blocks, block // 2), np.uint8), scales.ravel()]
        stored += [g.random.integers(0, 256, count * -(-blocks // 2), np.uint8)] * g.one_in(2)
        form = {"K": depth, "N": count, "bits": 4, "block_size": block, "domain": "com.microsoft"}
        name = g.node("MatMulNBits", g.real(x), *map(g.constant, stored), **form)
        if g.one_in(2):  # the twin stays in float, so it shows how far the rounding of the input may move the result
            g.nodes[-1] = helper.make_node("MatMulNBits", g.nodes[-1].input, [name], accuracy_level=4, **form)
        return g.result(name, shapes)
    levels = g.constant(g.random.integers(-8, 8, (depth, count)), g.pick(int4, np.int8))
    weights = g.node("DequantizeLinear", levels, g.constant(scales.T), axis=0, block_size=block)
    return g.apply("MatMul", x, weights, shapes=shapes)


PACKED_STEPS = [*(functools.partial(_with_nibbles, layer) for layer in (conv, conv, dense)), blocked_dense]
PACKED_STEPS += [blocked_dense, *(functools.partial(_with_halves, layer) for layer in (conv, dense))]
