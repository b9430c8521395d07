"""Walk the subgraphs of a file, call the definitions of their operators, and keep track of variables."""

from __future__ import annotations

import contextlib
import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.frontend.tflite.activations import activated
from onnx2c.frontend.tflite.emit import Held, OnnxValue, value_of, writer
from onnx2c.frontend.tflite.file import File, TfliteOperator, TfliteSubgraph, TfliteTensor
from onnx2c.frontend.tflite.operand import TfliteOperand, quantized, require, weights_of_float_layer, zero_of
from onnx2c.frontend.tflite.registry import BUILTINS, CUSTOM
from onnx2c.ir.dtypes import Array, DType, type_name
from onnx2c.limits import MOST_NESTING, MOST_STORED_BYTES

_FUSED = "fused_activation_function"
_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Resource:
    """The handle of a resource variable. It is known at compile time."""

    container: str
    name: str


Place = TfliteTensor | Resource  # of a variable
Argument = Held | Resource


@dataclass(frozen=True)
class TfliteVariable:
    place: Place
    tensor: TfliteTensor  # its type and shape
    start: OnnxValue  # what it holds as a run starts


class _OperatorError(CompileError):
    """An error that names its operator already."""


class Walker:
    def __init__(self, file: File) -> None:
        self.file = file
        self.variables: dict[Place, TfliteVariable] = {}
        self.assigned: dict[Place, Held] = {}  # so far in the run
        self.initial: dict[Place, Held] = {}  # assigned once, before the first run
        self.tensors: dict[str, TfliteTensor] = {}  # of the first subgraph, by the names of their values
        self._depth = 0

    def subgraph(self, index: int) -> TfliteSubgraph:
        require(0 <= index < len(self.file.subgraphs), f"there is no subgraph {index}")
        return self.file.subgraphs[index]

    def call(self, index: int, arguments: Sequence[Argument]) -> list[Argument]:
        graph = self.subgraph(index)
        require(len(arguments) == len(graph.inputs), f"the subgraph {index} gets the wrong number of inputs")
        require(self._depth < MOST_NESTING // 2, "its subgraphs recurse, or nest too deep")
        values: dict[TfliteTensor, Argument] = dict(zip(graph.inputs, arguments, strict=True))
        stem, self._depth = writer().stem, self._depth + 1
        for operator in graph.operators:
            # A fused operator is named after all its parts.
            label = operator.outputs[0].name.partition(";")[0][:200] if operator.outputs else ""
            writer().stem = label or operator.name.lower()
            writer().count_work()
            with _blaming(operator):
                results = self._apply(operator, [t and self._look_up(t, values) for t in operator.inputs])
                for tensor, result in zip(operator.outputs, results, strict=True):
                    self._store(tensor, result, values)
        writer().stem, self._depth = stem, self._depth - 1
        return [self._look_up(tensor, values) for tensor in graph.outputs]

    def read(self, place: Place, tensor: TfliteTensor) -> Held:
        """`tensor` describes the variable, if this is the first that is heard of it."""
        if place not in self.variables:
            name = (place.name or "variable")[:200]
            self.variables[place] = TfliteVariable(place, tensor, OnnxValue(writer().unique(name), tensor.dtype))
        known = self.variables[place].tensor
        require(known.dtype == tensor.dtype, f"the variable {quoted(place.name)} changes its type")
        return self.assigned.get(place, self.variables[place].start)

    def assign(self, place: Place, tensor: TfliteTensor, value: Held) -> None:
        self.read(place, tensor)
        self.assigned[place] = value

    def own(self, result: TfliteTensor, dtype: DType, shape: Sequence[int | None]) -> OnnxValue:
        """What a kernel keeps to itself from run to run. Its place is one of the operator's results."""
        return value_of(self.read(result, TfliteTensor(result.name, dtype.name.upper(), tuple(shape))))

    def cleared(self, place: Place) -> Array:
        """What a variable holds before anything is assigned to it."""
        tensor = self.variables[place].tensor
        shape = [1 if extent is None else extent for extent in tensor.shape]
        size = math.prod(shape) * tensor.dtype.itemsize
        require(size <= MOST_STORED_BYTES // len(self.variables), f"the variable {quoted(place.name)} is too large")
        return np.full(shape, zero_of(tensor))

    def _look_up(self, tensor: TfliteTensor, values: dict[TfliteTensor, Argument]) -> Argument:
        if tensor.is_variable:
            require(tensor not in values, f"{quoted(tensor.name)} is both an input and a variable")
            return self.read(tensor, tensor)
        if tensor not in values and tensor.data is not None:
            return tensor.data
        require(tensor in values, f"nothing gives {quoted(tensor.name)} a value")
        return values[tensor]

    def _store(self, tensor: TfliteTensor, result: Argument, values: dict[TfliteTensor, Argument]) -> None:
        if not isinstance(result, Resource):
            result = quantized(result, tensor)
            found = type_name(result.dtype)
            require(result.dtype == tensor.dtype, f"it gives {found}, where the file has {type_name(tensor.dtype)}")
            if tensor.is_variable:
                return self.assign(tensor, tensor, result)
            if self._depth == 1 and isinstance(result, OnnxValue):
                result = self._named(tensor, result)
        values[tensor] = result
        return None

    def _named(self, tensor: TfliteTensor, x: OnnxValue) -> OnnxValue:
        """Under the file's own name, by which --only-output can cut the model there."""
        named = OnnxValue(writer().unique(tensor.name or "unnamed"), x.dtype)
        writer().append("Identity", [x], [named])
        self.tensors[named.name] = tensor
        return named

    def _apply(self, operator: TfliteOperator, arguments: list[Any]) -> Sequence[Argument]:
        definition = (CUSTOM if operator.is_custom else BUILTINS)[operator.name]
        parameters = _signature(definition).parameters
        options = operator.options
        known = {**options, "walker": self, "results": operator.outputs, "result": next(iter(operator.outputs), None)}
        keywords = {name: known[name] for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY and name in known}
        inputs = [
            TfliteOperand(tensor, held) if tensor and not isinstance(held, Resource) else held
            for tensor, held in zip(operator.inputs, arguments, strict=True)
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if not operator.is_custom and any(t.type_name == "UINT8" for t in weights_of_float_layer(operator)):
            # The first converters stored signed weights so, and kernels disagree on how to read them.
            raise CompileError(
                "it is in float, and has uint8 weights. Convert the model again, with a newer converter."
            )
        results = definition(*inputs, **keywords)
        if options.get(_FUSED) and _FUSED not in parameters:
            results = activated(value_of(results), options[_FUSED])
        return results if isinstance(results, list) else [results]


@contextlib.contextmanager
def _blaming(operator: TfliteOperator) -> Iterator[None]:
    label = printable(operator.name) + (f" operator {quoted(operator.outputs[0].name)}" if operator.outputs else "")
    try:
        yield
    except _OperatorError:
        raise
    except CompileError as error:
        raise _OperatorError(f"{label}: {error}") from None
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        # Definitions are written for valid operators, so this is how an invalid one shows.
        cause = printable(f"{type(error).__name__}: {error}")[:200]
        raise _OperatorError(
            f"{label}: its inputs or options are not valid ({cause}). Convert or copy the model again."
        ) from error
