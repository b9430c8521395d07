"""The shapes of the ONNX values written so far, for the tensors to which a file gives no rank."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import onnx
from onnx import helper, shape_inference

from onnx2c.ir.dtypes import DType

_LONGEST_OPERAND = 64  # bounds the constants that inference may read: pads, axes and the like


class KnownShapes:
    """Nodes wait until a shape is asked for, since most files declare them all."""

    def __init__(self, opset: int) -> None:
        self._opset = opset
        self._types: dict[str, onnx.TypeProto] = {}
        self._constants: dict[str, onnx.TensorProto] = {}
        self._waiting: list[onnx.NodeProto] = []

    def declare(self, name: str, dtype: DType, shape: Sequence[int | None]) -> None:
        self._types.setdefault(name, helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape))

    def add_constant(self, tensor: onnx.TensorProto) -> None:
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        if len(tensor.raw_data) <= _LONGEST_OPERAND * 8:
            self._constants[tensor.name] = tensor

    def add_node(self, node: onnx.NodeProto) -> None:
        if not node.domain and not any(attribute.HasField("g") for attribute in node.attribute):
            self._waiting.append(node)

    def of(self, name: str) -> tuple[int | None, ...] | None:
        """None if not even the rank is known."""
        for node in self._waiting:
            self._infer(node)
        self._waiting.clear()
        found = self._types.get(name, onnx.TypeProto()).tensor_type
        if not found.HasField("shape"):
            return None
        return tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in found.shape.dim)

    def _infer(self, node: onnx.NodeProto) -> None:
        names = [name for name in node.input if name]
        if not all(name in self._types for name in names):
            return
        types = {name: self._types[name] for name in names}
        constants = {name: self._constants[name] for name in names if name in self._constants}
        # The tracer finds an invalid node too, and has the better message.
        with contextlib.suppress(shape_inference.InferenceError, onnx.checker.ValidationError):
            schema = onnx.defs.get_schema(node.op_type, self._opset)
            for name, found in shape_inference.infer_node_outputs(schema, node, types, constants).items():
                self._types.setdefault(name, found)
