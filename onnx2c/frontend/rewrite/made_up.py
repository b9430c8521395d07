"""A model with the graph of another and made-up values, which depend on nothing but that graph."""

from __future__ import annotations

import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx2c.frontend.load.stored import array_of
from onnx2c.frontend.rewrite.annotations import variables_of
from onnx2c.frontend.rewrite.trained import TRAINED_ATTRIBUTES, Trained, graphs_in
from onnx2c.ir.dtypes import FLOAT, Array, is_float

_PERIOD = 13


def with_made_up_values(original: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    trained, variables, numbers = Trained(model.graph), variables_of(model), itertools.count()

    def made_up(name: str, array: Array) -> Array:
        if not trained.holds(name, array.dtype):
            return array
        # A variable that starts at one value can be a cache.
        is_uniform = name in variables and len(np.unique(array)) == 1
        return _pattern(array, next(numbers), 1 if is_uniform else _PERIOD)

    for graph in graphs_in(model.graph):
        stored = [(tensor.name, array_of(tensor)) for tensor in graph.initializer]
        stored += [(tensor.values.name, array_of(tensor)) for tensor in graph.sparse_initializer]
        in_order = sorted(stored, key=lambda named: str(named[0]))
        del graph.initializer[:], graph.sparse_initializer[:]
        graph.initializer.extend(numpy_helper.from_array(made_up(name, array), name) for name, array in in_order)
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.name in TRAINED_ATTRIBUTES.get(node.op_type, ()):
                    attribute.floats[:] = _pattern(np.array(attribute.floats, FLOAT), next(numbers), _PERIOD)
                elif node.op_type == "Constant" and (array := _constant_array(attribute)) is not None:
                    attribute.CopyFrom(
                        helper.make_attribute("value", numpy_helper.from_array(made_up(node.output[0], array)))
                    )
    return model


def _constant_array(attribute: onnx.AttributeProto) -> Array | None:
    value = helper.get_attribute_value(attribute)
    if attribute.name in ("value", "sparse_value"):
        return array_of(value)
    return np.asarray(value, FLOAT) if attribute.name in ("value_float", "value_floats") else None


def _pattern(like: Array, number: int, period: int) -> Array:
    """Small and positive, so that any may be a scale or a variance, and no sum of them overflows."""
    steps = (np.arange(period) + 5 * number) % _PERIOD
    values = np.ldexp(1 + steps / 16, -10) if is_float(like.dtype) else steps % 2
    return np.resize(values.astype(like.dtype), like.shape)
