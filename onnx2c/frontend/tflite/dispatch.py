"""Call the definition of one operator, having checked that the file gives it what it takes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from onnx2c.errors import CompileError
from onnx2c.frontend.tflite.activations import activated
from onnx2c.frontend.tflite.emit import Complex, value_of
from onnx2c.frontend.tflite.file import TfliteOperator, TfliteTensor
from onnx2c.frontend.tflite.operand import operand_of, require, weights_of_float_layer
from onnx2c.frontend.tflite.registry import BUILTINS, CUSTOM

_FUSED = "fused_activation_function"
# These treat the real and the imaginary parts of complex numbers alike.
_BY_PARTS = {
    *("ADD", "CONCATENATION", "EXPAND_DIMS", "GATHER", "PACK", "PAD", "RESHAPE", "SLICE", "SPLIT", "SPLIT_V"),
    *("SQUEEZE", "STRIDED_SLICE", "SUB", "TRANSPOSE", "UNPACK"),
}
_signature = functools.cache(inspect.signature)


def results_of(operator: TfliteOperator, arguments: Sequence[Any], walker: object) -> list[Any]:
    """`arguments` are what its inputs hold, with None for one that is skipped."""
    if not operator.is_custom and any(t.type_name == "UINT8" for t in weights_of_float_layer(operator)):
        # The first converters stored signed weights so, and kernels disagree on how to read them.
        raise CompileError("it is in float, and has uint8 weights. Convert the model again, with a newer converter.")
    if operator.name in _BY_PARTS and any(isinstance(x, Complex) for x in arguments):
        results = _by_parts(operator, arguments, walker)
    else:
        results = _defined_results(operator, arguments, walker)
    count = len(operator.outputs)
    require(len(results) == count, f"the file gives it {count} of its {len(results)} outputs")
    return results


def _by_parts(operator: TfliteOperator, arguments: Sequence[Any], walker: object) -> list[Complex]:
    def of_one_part(tensor: TfliteTensor) -> TfliteTensor:
        return replace(tensor, type_name="FLOAT32") if tensor.type_name == "COMPLEX64" else tensor

    inputs = tuple(tensor and of_one_part(tensor) for tensor in operator.inputs)
    in_float = replace(operator, inputs=inputs, outputs=tuple(map(of_one_part, operator.outputs)))
    reals = _defined_results(in_float, [x.real if isinstance(x, Complex) else x for x in arguments], walker)
    imaginaries = _defined_results(in_float, [x.imag if isinstance(x, Complex) else x for x in arguments], walker)
    return [Complex(value_of(real), value_of(imag)) for real, imag in zip(reals, imaginaries, strict=True)]


def _defined_results(operator: TfliteOperator, arguments: Sequence[Any], walker: object) -> list[Any]:
    definition = (CUSTOM if operator.is_custom else BUILTINS)[operator.name]
    parameters = _signature(definition).parameters
    known = {**operator.options, "walker": walker}
    if operator.outputs:
        known |= {"results": operator.outputs, "result": operator.outputs[0]}
    keywords = {name: known[name] for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY and name in known}
    inputs = [tensor and operand_of(tensor, held) for tensor, held in zip(operator.inputs, arguments, strict=True)]
    while inputs and inputs[-1] is None:
        inputs.pop()
    _check_call(definition, inputs, keywords)
    results = definition(*inputs, **keywords)
    if operator.options.get(_FUSED) and _FUSED not in parameters:
        require(not isinstance(results, list | Complex), "it has a fused activation")
        results = activated(value_of(results), operator.options[_FUSED])
    return results if isinstance(results, list) else [results]


def _check_call(definition: Callable[..., Any], inputs: Sequence[Any], keywords: dict[str, Any]) -> None:
    """The annotations of the parameters, read as text, name the classes that each takes."""
    parameters = _signature(definition).parameters.values()
    for option in (p for p in parameters if p.kind is p.KEYWORD_ONLY):
        value = keywords.get(option.name, option.default)
        require(value is not option.empty, f"it lacks its {option.name}")
        require(option.annotation != "int" or isinstance(value, int), f"its {option.name} is no integer")
    positional = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    rest = [p for p in parameters if p.kind is p.VAR_POSITIONAL]
    require(len(inputs) >= sum(p.default is p.empty for p in positional), "it has too few inputs")
    require(rest or len(inputs) <= len(positional), "it has too many inputs")
    for number, (given, parameter) in enumerate(zip(inputs, positional + rest * len(inputs), strict=False)):
        kinds = parameter.annotation.split(" | ")
        if given is None:
            require("None" in kinds, f"it lacks its input {number}")
        else:
            require(type(given).__name__ in kinds, f"its input {number} is of a type that it does not take")
