"""ONNX Runtime, as the reference for generated code."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from onnx2c.errors import CompileError, printable
from onnx2c.ir.dtypes import STRING, Array
from onnx2c.verify.comparable import comparable


class RefusedInputs(CompileError):
    """The reference cannot run on these inputs."""


def import_runtime(module: str = "onnxruntime") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise CompileError(f"this command needs ONNX Runtime ({error}). Run `pip install onnxruntime`.") from None


class Reference:
    """Optimisations are off, so quantised graphs run node by node as the specification says."""

    inner_names: Sequence[str] = ()  # of the tensors that `objection` needs

    def __init__(self, model: onnx.ModelProto) -> None:
        runtime, model = import_runtime(), comparable(model)
        settings = runtime.SessionOptions()
        settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.intra_op_num_threads, settings.log_severity_level = 1, 4
        self._outputs = [value.name for value in model.graph.output]
        try:
            self._session = runtime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
            self.name = f"ONNX Runtime {runtime.__version__}"
        except Exception as error:  # its errors have no base class of their own
            self._session = _evaluator_of_onnx(model, error)
            self.name = f"onnx.reference {onnx.__version__}, since ONNX Runtime cannot load the model"

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        try:
            results = self._session.run(None, dict(inputs))
        except Exception as error:
            raise RefusedInputs(f"{self.name} refuses the inputs: {_cause(error)}") from None
        arrays = (np.asarray(result) for result in results)
        return {
            name: a.astype(STRING) if a.dtype.kind == "U" else a for name, a in zip(self._outputs, arrays, strict=True)
        }

    def run_changed(self, model: onnx.ModelProto, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run a copy of the model that has more inputs and outputs."""
        return Reference(model).run(inputs)

    def objection(self, inputs: Mapping[str, Array], tensors: Mapping[str, Array]) -> str:
        """What is wrong with `tensors`, which came from `run_changed`. Here that was the reference itself."""
        return ""


def _evaluator_of_onnx(model: onnx.ModelProto, refusal: Exception) -> Any:
    from onnx.reference import ReferenceEvaluator

    try:
        return ReferenceEvaluator(model)
    except Exception:
        raise CompileError(
            f"ONNX Runtime cannot load the model: {_cause(refusal)}. Try a newer version of it."
        ) from None


def _cause(error: Exception) -> str:
    return printable(str(error).strip())[-400:]
