"""The same graph with other weights, biases, scales and zero points, and weights files with other contents."""

import struct
import zlib

import numpy as np
import onnx
from onnx import numpy_helper

from onnx2c.frontend.rewrite.trained import Trained, graphs_in
from onnx2c.ir.dtypes import INT32, is_float, limits


def retrained(original, seed=0):
    """A tensor's new values follow from its name, so models that share tensors still do."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    trained = Trained(model.graph)
    for graph in graphs_in(model.graph):
        stored = [(tensor.name, tensor) for tensor in graph.initializer]
        stored += [(n.output[0], a.t) for n in graph.node if n.op_type == "Constant" for a in n.attribute]
        for name, tensor in stored:
            if tensor.data_type and trained.holds(name, (array := numpy_helper.to_array(tensor)).dtype):
                rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
                tensor.CopyFrom(numpy_helper.from_array(_changed(array, rng), tensor.name))
    return model


def _changed(array, rng):
    if is_float(array.dtype):
        factors = np.where(abs(array) < 1e4, rng.uniform(0.85, 1.15, array.shape), 1)  # a greater one is a mask
        return (array * factors).astype(array.dtype)
    if array.dtype == INT32:  # a bias, or its zero point, which ONNX wants to be 0
        return np.rint(array * rng.uniform(0.5, 1, array.shape)).astype(INT32)
    (low, high), steps = limits(array.dtype), rng.choice([-1, 1], array.shape)
    moved = array.astype(INT32) + steps
    return np.where((moved < low) | (moved > high), moved - 2 * steps, moved).astype(array.dtype)


def with_contents(weights, contents):
    """A file with the header of `weights`, other bytes after it, and a right checksum."""
    data = bytearray(weights[:32] + contents)
    struct.pack_into("<I", data, 8, zlib.crc32(data[12:]))
    return bytes(data)


def wild_contents(size, rng):
    """Random bytes, and then the words that arithmetic likes least."""
    yield rng.bytes(size)
    extremes = np.array([0, 1, -1, 2**31 - 1, -(2**31), 0x7FC00000, 0x7F800000, 0x7F7F7F7F, -0x7F7F7F80], "<i4")
    yield rng.choice(extremes, size // 4).tobytes()
    yield from (bytes([byte]) * size for byte in (0, 0xFF))
