"""Run a .tflite file in LiteRT, rewired so that its variables and inner tensors can be set and read."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import flatbuffers
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from onnx2c.errors import CompileError, quoted
from onnx2c.frontend.tflite.file import TfliteOperator, TfliteTensor
from onnx2c.frontend.tflite.operand import is_quantized
from onnx2c.frontend.tflite.translation import Translation
from onnx2c.frontend.tflite.walker import Resource
from onnx2c.ir.dtypes import Array, is_float
from onnx2c.verify.litert_model import comparable_model, new_operator

_DETECTION = "TFLite_Detection_PostProcess"


class Session:
    def __init__(self, translation: Translation) -> None:
        self._variables, self._main = translation.variables, translation.file.subgraphs[0]
        self._indices = {tensor: index for index, tensor in enumerate(self._main.tensors)}
        self._model = comparable_model(translation)

    def run(
        self,
        inputs: Mapping[TfliteTensor, Array],
        state: Mapping[str, Array],
        forced: Mapping[TfliteTensor, Array],
        wanted: Iterable[TfliteTensor] = (),
    ) -> tuple[dict[TfliteTensor, Array], dict[str, Array]]:
        """The outputs and what operators compute for the `forced` tensors, whose readers get those; the next state."""
        model = _Rewired(self._model)
        given = {self._indices[tensor]: array for tensor, array in inputs.items()}
        for tensor, array in forced.items():
            if is_float(tensor.dtype) or is_quantized(tensor):  # sizes stay known to LiteRT before it runs
                given[model.force(self._indices[tensor], array)] = array
        kept = {}
        for name, array in state.items():
            place = self._variables[name].place
            if isinstance(place, Resource):
                source, kept[name] = model.expose(place, array)
            elif place in self._indices:
                source = kept[name] = self._indices[place]
            else:
                raise CompileError(f"LiteRT cannot set the variable {quoted(name)} of a subgraph. Add --stateless.")
            given[source] = array
        shown = [*self._main.outputs, *wanted, *forced]
        model.graph.outputs = [*dict.fromkeys([*(self._indices[tensor] for tensor in shown), *kept.values()])]
        interpreter = _invoked(model, given)
        computed = {tensor: interpreter.get_tensor(self._indices[tensor]) for tensor in shown}
        for operator in filter(lambda operator: operator.name == _DETECTION, self._main.operators):
            _clear_unwritten_rows(
                operator, computed, int(interpreter.get_tensor(self._indices[operator.outputs[3]])[0])
            )
        return computed, {name: interpreter.get_tensor(k).reshape(state[name].shape) for name, k in kept.items()}


class _Rewired:
    """A copy of a model whose first subgraph may be changed. The weights are shared."""

    def __init__(self, original: Any) -> None:
        self.model = copy.deepcopy(original, {id(original.buffers): original.buffers})
        self.graph = self.model.subgraphs[0]
        self.graph.inputs = [] if self.graph.inputs is None else list(self.graph.inputs)
        self._own = list(self.graph.operators or ())

    def force(self, index: int, array: Array) -> int:
        """A new input, which takes the place of a tensor for its readers."""
        self.graph.inputs.append(stand_in := self._tensor(array, self.graph.tensors[index].quantization))
        for operator in filter(lambda operator: operator.inputs is not None, self._own):
            operator.inputs = [stand_in if k == index else k for k in operator.inputs]
        return stand_in

    def expose(self, variable: Resource, array: Array) -> tuple[int, int]:
        """A new input that is assigned to the variable before the model's own work, and its value after that."""
        before, after, handle = self._tensor(array), self._tensor(array), len(self.graph.tensors)
        self.graph.tensors.append(schema.TensorT([], schema.TensorType.RESOURCE))
        self.graph.inputs.append(before)
        opening = [self._operator("VAR_HANDLE", [], [handle]), self._operator("ASSIGN_VARIABLE", [handle, before], [])]
        opening[0].builtinOptionsType = schema.BuiltinOptions.VarHandleOptions
        opening[0].builtinOptions = schema.VarHandleOptionsT(variable.container, variable.name)
        kinds = [operator.builtinOptionsType for operator in self.graph.operators]
        at = max((k + 1 for k, kind in enumerate(kinds) if kind == schema.BuiltinOptions.CallOnceOptions), default=0)
        self.graph.operators[at:at] = opening
        self.graph.operators.append(self._operator("READ_VARIABLE", [handle], [after]))
        return before, after

    def _tensor(self, array: Array, quantization: Any = None) -> int:
        kind = getattr(schema.TensorType, array.dtype.name.upper())
        self.graph.tensors.append(schema.TensorT(list(array.shape), kind, quantization=quantization))
        return len(self.graph.tensors) - 1

    def _operator(self, name: str, inputs: list[int], outputs: list[int]) -> Any:
        return new_operator(self.model, name, inputs, outputs)


def _invoked(rewired: _Rewired, given: Mapping[int, Array]) -> Any:
    for index in rewired.graph.inputs:
        rewired.graph.tensors[index].shape = list(given[index].shape)
    builder = flatbuffers.Builder()
    builder.Finish(rewired.model.Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=_kernels_for(rewired.model),
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    for index, array in given.items():
        interpreter.set_tensor(index, array)
    interpreter.invoke()
    return interpreter


def _kernels_for(model: Any) -> Any:
    """The reference kernels, unless the model needs the one that leaves the last channel out of each window."""
    used = {max(code.builtinCode, code.deprecatedBuiltinCode) for code in model.operatorCodes}
    if schema.BuiltinOperator.LOCAL_RESPONSE_NORMALIZATION in used:
        return OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return OpResolverType.BUILTIN_REF


def _clear_unwritten_rows(operator: TfliteOperator, computed: Mapping[TfliteTensor, Array], count: int) -> None:
    rows = count * (1 if operator.options.get("use_regular_nms") else operator.options["max_classes_per_detection"])
    for tensor in filter(computed.__contains__, operator.outputs[:3]):
        computed[tensor][:, rows:] = 0
