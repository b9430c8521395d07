"""A hash of what a model computes. How the file stores its tensors, and what it says about itself, do not count."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator

import onnx

from onnx2c.errors import CompileError
from onnx2c.frontend.load.onnx_graph import declared_shape, opsets_of, subgraphs
from onnx2c.frontend.load.stored import Stored, array_of
from onnx2c.ir.dtypes import STRING


def model_hash(model: onnx.ModelProto) -> str:
    """16 hexadecimal digits."""
    digest = hashlib.sha256(repr(sorted(opsets_of(model).items(), key=str)).encode())
    for parts in (_of_graph(model.graph), *(_of_nodes(function.node) for function in model.functions)):
        for part in parts:
            digest.update(ascii(part).encode())
    return digest.hexdigest()[:16]


def _of_graph(graph: onnx.GraphProto) -> Iterator[object]:
    yield [(value.name, value.type.tensor_type.elem_type, declared_shape(value)) for value in graph.input]
    yield [value.name for value in graph.output]
    stored: dict[str, Stored] = {tensor.name: tensor for tensor in graph.initializer}
    stored |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    yield from ((name, _of_tensor(stored[name])) for name in sorted(stored, key=str))
    yield from _of_nodes(graph.node)


def _of_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[object]:
    for node in nodes:
        yield node.op_type, list(node.input), list(node.output)
        for each in node.attribute:
            yield (
                each.name,
                each.ref_attr_name,
                each.f,
                each.i,
                each.s,
                *map(list, (each.floats, each.ints, each.strings)),
            )
            yield from (_of_tensor(getattr(each, kind)) for kind in ("t", "sparse_tensor") if each.HasField(kind))
        for graph in subgraphs(node):
            yield from _of_graph(graph)


def _of_tensor(tensor: Stored) -> object:
    try:
        array = array_of(tensor)
    except CompileError:  # in a node that no output needs
        return tensor.SerializeToString()
    return (
        array.dtype.name,
        array.shape,
        array.tolist() if array.dtype == STRING else hashlib.sha256(array.tobytes()).digest(),
    )
