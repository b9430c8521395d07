"""`onnxruntime.quantization`, with the settings that the integer kernels take."""

from __future__ import annotations

import contextlib
import io
import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx
from onnx import numpy_helper, version_converter

from onnx2c.errors import CompileError, printable, quoted
from onnx2c.frontend.onnx_graph import domain_name, node_name, opsets_of, subgraphs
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
    methods = {"minmax": quantization.CalibrationMethod.MinMax, "percentile": quantization.CalibrationMethod.Percentile}
    with tempfile.TemporaryDirectory() as folder, _quiet():
        folded, result = Path(folder, "folded.onnx"), Path(folder, "result.onnx")
        try:
            model = _folded(model, folded)
            _flatten_biases(model.graph)
            onnx.save(model, folded)
            quantization.quantize_static(
                folded,
                result,
                _Reader(samples, progress),
                quant_format=quantization.QuantFormat.QDQ,
                per_channel=True,
                activation_type=quantization.QuantType.QInt8,
                weight_type=quantization.QuantType.QInt8,
                nodes_to_exclude=[node for name in excluded for node in _nodes_called(name, model)],
                calibrate_method=methods[method],
                extra_options={"WeightSymmetric": True, "ActivationSymmetric": False},
            )
        except CompileError:
            raise
        except Exception as error:  # its errors have no base class of their own
            raise CompileError(
                f"ONNX Runtime could not quantise the model: {printable(str(error).strip())[-400:]}\n"
                "Leave the node at fault in float with --exclude, or export the model again."
            ) from None
        model = onnx.load(result)
    if not any(node.op_type in _QUANTIZED for node in model.graph.node):
        raise CompileError("the model has no float operator that can be quantised. Compile it as it is.")
    _drop_unused_opsets(model)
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


def _folded(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    """Constants are folded, and batch norms and biases into their layers, which would otherwise be quantised apart."""
    runtime = import_runtime()
    settings = runtime.SessionOptions()
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath, settings.log_severity_level = str(path), 4
    runtime.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
    return onnx.load(path)


def _flatten_biases(graph: onnx.GraphProto) -> None:
    """The library fails on a Gemm whose bias is [1, n]."""
    rows = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2 and tensor.dims[0] == 1}
    for node in graph.node:
        if node.op_type == "Gemm" and len(node.input) == 3 and node.input[2] in rows:
            values = numpy_helper.to_array(rows[node.input[2]]).reshape(-1)
            node.input[2] = f"{node.output[0]}/bias"
            graph.initializer.append(numpy_helper.from_array(values, node.input[2]))


def _nodes_called(name: str, folded: onnx.ModelProto) -> list[str]:
    """A node that absorbed another has a longer name, such as `dense/MatMulAddFusion`."""
    pattern = re.compile(rf"{re.escape(name)}(/\w+Fusion/?)*")
    if found := [node.name for node in folded.graph.node if pattern.fullmatch(node.name)]:
        return found
    raise CompileError(
        f"--exclude names {quoted(name)}, which is no node, or is folded into another. `onnx2c inspect` lists them."
    )


def _drop_unused_opsets(model: onnx.ModelProto) -> None:
    """The library imports every domain that it knows."""

    def domains(nodes: Sequence[onnx.NodeProto]) -> set[str]:
        inner = (domains(graph.node) for node in nodes for graph in subgraphs(node))
        return {domain_name(node.domain) for node in nodes}.union(*inner)

    used = domains(model.graph.node).union(*(domains(function.node) for function in model.functions))
    kept = [entry for entry in model.opset_import if domain_name(entry.domain) in used]
    del model.opset_import[:]
    model.opset_import.extend(kept)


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
    import_runtime().set_default_logger_severity(4)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
