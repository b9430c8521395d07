"""`onnxruntime.quantization`, with the settings that the integer kernels take."""

from __future__ import annotations

import contextlib
import io
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx
from onnx import version_converter

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.frontend.onnx_graph import node_name, opsets_of
from onnx2c.verify.data import Sample
from onnx2c.verify.reference import import_runtime

_PER_CHANNEL_OPSET = 13
_QUANTIZED = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def require_float(model: onnx.ModelProto) -> None:
    if any(node.op_type in _QUANTIZED for node in model.graph.node):
        raise CompileError("the model is quantised already. Start from the float model.")


def quantized(
    model: onnx.ModelProto,
    samples: Sequence[Sample],
    method: str,
    excluded: Sequence[str],
    progress: Callable[[str], None],
) -> onnx.ModelProto:
    """QDQ, with int8 activations, and symmetric int8 weights that have a scale for each channel."""
    quantization = import_runtime("onnxruntime.quantization")
    model = _prepared(model)
    if unknown := [name for name in excluded if name not in {node.name for node in model.graph.node}]:
        raise CompileError(f"--exclude names {quoted(unknown[0])}, which is no node. `onnx2c inspect` lists them.")
    methods = {"minmax": quantization.CalibrationMethod.MinMax, "percentile": quantization.CalibrationMethod.Percentile}
    with tempfile.TemporaryDirectory() as folder, _quiet():
        given, folded, result = (Path(folder, f"{name}.onnx") for name in ("given", "folded", "result"))
        try:
            onnx.save(model, given)
            _fold(given, folded)
            quantization.quantize_static(
                folded,
                result,
                _Reader(samples, progress),
                quant_format=quantization.QuantFormat.QDQ,
                per_channel=True,
                activation_type=quantization.QuantType.QInt8,
                weight_type=quantization.QuantType.QInt8,
                nodes_to_exclude=list(excluded),
                calibrate_method=methods[method],
                extra_options={"WeightSymmetric": True, "ActivationSymmetric": False},
            )
        except Exception as error:  # its errors have no base class of their own
            raise CompileError(
                f"ONNX Runtime could not quantise the model: {printable(str(error).strip())[-400:]}\n"
                "Leave the node at fault in float with --exclude, or export the model again."
            ) from None
        model = onnx.load(result)
    if not any(node.op_type in _QUANTIZED for node in model.graph.node):
        raise CompileError("the model has no float operator that can be quantised. Compile it as it is.")
    return model


def _prepared(original: onnx.ModelProto) -> onnx.ModelProto:
    """Weights must be constants, nodes need the names that `inspect` shows, and declared inner shapes may be wrong."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in stored]
    del model.graph.input[:], model.graph.value_info[:]
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    for node in model.graph.node:
        node.name = node_name(node)
    if opsets_of(model).get("", _PER_CHANNEL_OPSET) >= _PER_CHANNEL_OPSET:
        return model
    try:
        return version_converter.convert_version(model, _PER_CHANNEL_OPSET)
    except (RuntimeError, version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise CompileError(
            f"ONNX cannot convert the model to opset {_PER_CHANNEL_OPSET}, which a scale for each channel needs "
            f"({printable(str(error))}). Export it with that opset or a later one."
        ) from None


def _fold(given: Path, folded: Path) -> None:
    """Constants, and batch norms into their convolutions, which would otherwise be quantised apart."""
    runtime = import_runtime()
    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath, settings.log_severity_level = str(folded), 4
    runtime.InferenceSession(given, settings, ["CPUExecutionProvider"])


class _Reader:
    def __init__(self, samples: Sequence[Sample], progress: Callable[[str], None]) -> None:
        self._pending, self._count, self._progress = enumerate(samples), len(samples), progress

    def get_next(self) -> Sample | None:
        number, sample = next(self._pending, (self._count, None))
        self._progress(f"calibrating: {25 * (4 * number // self._count)}%")
        return sample


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The library prints its progress, and advice on steps that are taken here already."""
    logging.disable(logging.WARNING)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
